package model

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/gemmtune/gemmtune/internal/workload"
)

var presets = map[string]Config{
	"llama-3.1-8b":  decoder("llama", 8, dimensions(32, 4096, 32, 14336, 128256)),
	"llama-3.1-70b": decoder("llama", 8, dimensions(80, 8192, 64, 28672, 128256)),
	"mistral-7b":    decoder("mistral", 8, dimensions(32, 4096, 32, 14336, 32000)),
	"qwen2.5-7b":    decoder("qwen2", 4, dimensions(28, 3584, 28, 18944, 152064)),
	"qwen3-32b":     decoder("qwen3", 8, dimensions(64, 5120, 64, 25600, 151936)),
	"gpt2":          {"model_type": "gpt2", "n_layer": 12, "n_embd": 768, "n_head": 12, "vocab_size": 50257},
}

func decoder(modelType string, kvHeads int, c Config) Config {
	c["model_type"], c["num_key_value_heads"] = modelType, kvHeads
	return c
}

// Presets returns the names of the built-in models.
func Presets() []string { return slices.Sorted(maps.Keys(presets)) }

// Preset is [Config.Items] for a built-in model.
func Preset(name string, use Use) ([]workload.Item, error) {
	use.name = strings.ToLower(name)
	config, known := presets[use.name]
	if !known {
		return nil, fmt.Errorf("it is none of %s", strings.Join(Presets(), ", "))
	}
	items, _, err := config.Items(use)
	return items, err
}
