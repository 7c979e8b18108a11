package model

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/gemmtune/gemmtune/internal/workload"
)

// presets holds the configurations of the built-in models.
var presets = map[string]Config{
	"llama-3.1-8b": decoder("llama", dimensions{
		blocks: 32, hidden: 4096, heads: 32, kvHeads: 8, intermediate: 14336, vocabulary: 128256,
	}),
	"llama-3.1-70b": decoder("llama", dimensions{
		blocks: 80, hidden: 8192, heads: 64, kvHeads: 8, intermediate: 28672, vocabulary: 128256,
	}),
	"mistral-7b": decoder("mistral", dimensions{
		blocks: 32, hidden: 4096, heads: 32, kvHeads: 8, intermediate: 14336, vocabulary: 32000,
	}),
	"qwen2.5-7b": decoder("qwen2", dimensions{
		blocks: 28, hidden: 3584, heads: 28, kvHeads: 4, intermediate: 18944, vocabulary: 152064,
	}),
	"qwen3-32b": decoder("qwen3", dimensions{
		blocks: 64, hidden: 5120, heads: 64, kvHeads: 8, intermediate: 25600, vocabulary: 151936,
	}),
	"gpt2": {"model_type": "gpt2", "n_layer": 12, "n_embd": 768, "n_head": 12, "vocab_size": 50257},
}

// decoder returns the configuration of a decoder-only model with the given type and sizes.
func decoder(modelType string, sizes dimensions) Config {
	config := sizes.config()
	config["model_type"] = modelType
	return config
}

// Presets returns the names of the built-in models, sorted.
func Presets() []string { return slices.Sorted(maps.Keys(presets)) }

// Preset returns the GEMMs of a built-in model, as [Config.Items] does. It ignores the case of the name.
func Preset(name string, options Options) ([]workload.Item, error) {
	options.presetName = strings.ToLower(name)
	config, known := presets[options.presetName]
	if !known {
		return nil, fmt.Errorf("the name is none of %s", strings.Join(Presets(), ", "))
	}
	items, _, err := config.Items(options)
	return items, err
}
