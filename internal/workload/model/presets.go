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
	"llama-3.1-8b":      llama8B,
	"llama-3.1-8b-fp8":  extend(llama8B, fp8WithRowScales),
	"llama-3.1-70b":     llama70B,
	"llama-3.1-70b-fp8": extend(llama70B, fp8WithRowScales),
	"mistral-7b": decoder("mistral", dimensions{
		blocks: 32, hidden: 4096, heads: 32, kvHeads: 8, intermediate: 14336, vocabulary: 32000,
	}),
	"qwen2.5-7b": decoder("qwen2", dimensions{
		blocks: 28, hidden: 3584, heads: 28, kvHeads: 4, intermediate: 18944, vocabulary: 152064,
	}),
	"qwen3-8b":          qwen8B,
	"qwen3-8b-fp8":      extend(qwen8B, fp8WithBlockScales),
	"qwen3-32b":         qwen32B,
	"qwen3-32b-fp8":     extend(qwen32B, fp8WithBlockScales),
	"qwen3-30b-a3b":     qwen30BA3B,
	"qwen3-30b-a3b-fp8": extend(qwen30BA3B, fp8WithBlockScales),
	"gpt2":              {"model_type": "gpt2", "n_layer": 12, "n_embd": 768, "n_head": 12, "vocab_size": 50257},
}

// These models have an FP8 preset too.
var (
	llama8B = decoder("llama", dimensions{
		blocks: 32, hidden: 4096, heads: 32, kvHeads: 8, intermediate: 14336, vocabulary: 128256,
	})
	llama70B = decoder("llama", dimensions{
		blocks: 80, hidden: 8192, heads: 64, kvHeads: 8, intermediate: 28672, vocabulary: 128256,
	})
	qwen8B = decoder("qwen3", dimensions{
		blocks: 36, hidden: 4096, heads: 32, kvHeads: 8, intermediate: 12288, vocabulary: 151936,
	})
	qwen32B = decoder("qwen3", dimensions{
		blocks: 64, hidden: 5120, heads: 64, kvHeads: 8, intermediate: 25600, vocabulary: 151936,
	})
	qwen30BA3B = extend(
		decoder("qwen3_moe", dimensions{blocks: 48, hidden: 2048, heads: 32, kvHeads: 4, intermediate: 6144, vocabulary: 151936}),
		Config{"head_dim": 128, "num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768},
	)
)

// Llama's usual FP8 checkpoints have a scale for each row, and Qwen's own have one for each block.
var (
	fp8WithRowScales   = Config{"quantization_config": map[string]any{"quant_method": "fbgemm_fp8"}}
	fp8WithBlockScales = Config{"quantization_config": map[string]any{"quant_method": "fp8", "weight_block_size": []any{128, 128}}}
)

// extend returns a copy of a configuration that has more keys.
func extend(c, more Config) Config {
	extended := maps.Clone(c)
	maps.Copy(extended, more)
	return extended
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
func Preset(name string, options Options) (items []workload.Item, notes []string, err error) {
	name = strings.ToLower(name)
	config, known := presets[name]
	if !known {
		return nil, nil, fmt.Errorf("the name is none of %s", strings.Join(Presets(), ", "))
	}
	n, err := config.network()
	if err != nil {
		return nil, nil, err
	}
	n.name = name
	return config.itemsOf(n, options)
}
