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

// dimensions are the main sizes of a decoder-only model.
type dimensions struct{ blocks, hidden, heads, kvHeads, intermediate, vocabulary int }

// decoder returns the configuration of a decoder-only model with the given type and sizes.
func decoder(modelType string, d dimensions) Config {
	return Config{
		"model_type":          modelType,
		"num_hidden_layers":   d.blocks,
		"hidden_size":         d.hidden,
		"num_attention_heads": d.heads,
		"num_key_value_heads": d.kvHeads,
		"intermediate_size":   d.intermediate,
		"vocab_size":          d.vocabulary,
	}
}

// Presets returns the names of the built-in models, sorted.
func Presets() []string { return slices.Sorted(maps.Keys(presets)) }

// Preset returns the GEMMs of a built-in model, as [Config.Items] does. It ignores the case of the name.
func Preset(name string, options Options) ([]workload.Item, error) {
	name = strings.ToLower(name)
	config, known := presets[name]
	if !known {
		return nil, fmt.Errorf("the name is none of %s", strings.Join(Presets(), ", "))
	}

	n, err := config.network()
	if err != nil {
		return nil, err
	}
	if err := config.setPrecisions(n, options); err != nil {
		return nil, err
	}
	n.name = name
	items, _, err := n.items(options)
	return items, err
}
