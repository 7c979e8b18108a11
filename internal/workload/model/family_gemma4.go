package model

import (
	"cmp"
	"strconv"
)

// Most blocks of Gemma 4 attend to a sliding window. The others attend to all tokens, with wider heads. The last
// blocks may reuse the keys and values of earlier ones.

const (
	gemma4GlobalInterval = 6
	gemma4GlobalHeadDim  = 512
)

func gemma4Attention(b *builder) {
	isGlobal := gemma4IsGlobal(b)
	keysAreValues := isGlobal && b.flag("attention_k_eq_v")

	headDim, kvHeads := b.headDim(), b.optionalSize("num_key_value_heads")
	if b.value("per_layer_config") != nil { // transformers 5 saves the global blocks' sizes in this way
		own := gemma4BlockConfig(b)
		headDim = cmp.Or(b.wholeNumber("head_dim", own["head_dim"]), headDim)
		kvHeads = cmp.Or(b.wholeNumber("num_key_value_heads", own["num_key_value_heads"]), kvHeads)
	} else if isGlobal {
		headDim = cmp.Or(b.optionalSize("global_head_dim"), gemma4GlobalHeadDim)
		if keysAreValues {
			kvHeads = cmp.Or(b.optionalSize("num_global_key_value_heads"), kvHeads)
		}
	}

	a := b.attentionOf(headDim, kvHeads)
	a.qkvBias, a.outBias = b.flag("attention_bias"), b.flag("attention_bias")
	switch {
	case gemma4ReusesKeys(b):
		b.addAttention(a, "q")
	case keysAreValues:
		b.addAttention(a, "q", "k")
	default:
		b.addAttention(a, "q", "k", "v")
	}
}

func gemma4IsGlobal(b *builder) bool {
	if b.block == b.size("num_hidden_layers")-1 {
		return true
	}
	if kind := b.kindOfBlock("layer_types", b.block, "full_attention", "sliding_attention"); kind != "" {
		return kind == "full_attention"
	}
	return (b.block+1)%gemma4GlobalInterval == 0
}

// gemma4BlockConfig returns the block's entry in per_layer_config, whose keys are padded with zeros.
func gemma4BlockConfig(b *builder) map[string]any {
	entries, _ := b.value("per_layer_config").(map[string]any)
	for key := strconv.Itoa(b.block); len(key) <= len(strconv.Itoa(maxBlocks)); key = "0" + key {
		if entry, found := entries[key].(map[string]any); found {
			return entry
		}
	}
	return nil
}

func gemma4ReusesKeys(b *builder) bool {
	return b.block >= b.size("num_hidden_layers")-b.optionalSize("num_kv_shared_layers")
}

func gemma4MLP(b *builder) {
	width := b.size("intermediate_size")
	if b.flag("use_double_wide_mlp") && gemma4ReusesKeys(b) {
		width *= 2
	}
	b.addGatedMLP("", width, false)
}

// gemma4Experts run beside the MLP, and not in its place.
func gemma4Experts(b *builder) {
	if b.flag("enable_moe_block") {
		b.addGatedExperts(b.addRouter("num_experts", "top_k_experts"), b.size("moe_intermediate_size"))
	}
}

func gemma4PerLayerInput(b *builder) {
	if width := b.optionalSize("hidden_size_per_layer_input"); width > 0 {
		b.add("per_layer_gate", b.hidden(), plain(width), false)
		b.add("per_layer_out", plain(width), b.hidden(), false)
	}
}

func gemma4Rest(b *builder) {
	if width := b.optionalSize("hidden_size_per_layer_input"); width > 0 {
		b.add("per_layer_in", b.hidden(), plain(b.size("num_hidden_layers")*width), false)
	}
	b.addHead(false)
}
