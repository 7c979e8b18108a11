package model

import (
	"cmp"
	"slices"
)

// attention holds the sizes and biases of a block's attention.
type attention struct {
	queries, keys    part // the heads; the values have those of the keys
	qkvBias, outBias bool
}

var (
	usualAttention  = attentionWith(isSet("attention_bias"), isSet("attention_bias"))
	biasedAttention = attentionWith(always, always)
)

// attentionWith returns multi-head or grouped-query attention, given which of its projections have a bias.
func attentionWith(qkvBias, outBias condition) sublayer {
	return func(b *builder) {
		a := b.attentionOf(b.headDim(), b.optionalSize("num_key_value_heads"))
		a.qkvBias, a.outBias = qkvBias(b), outBias(b)
		b.addAttention(a, "q", "k", "v")
	}
}

// gatedAttention is attention whose projection to the queries also gives a gate for each head's output.
var gatedAttention = edited(usualAttention, func(_ *builder, w *weight) {
	if w.role == "q" {
		w.out = slices.Concat(w.out, w.out)
	}
})

func (b *builder) headDim() int {
	hidden, heads := b.size("hidden_size"), b.size("num_attention_heads")
	headDim := b.optionalSize("head_dim")
	if headDim == 0 && hidden%heads != 0 {
		b.failf("hidden_size is %d, which %d heads cannot share, and there is no head_dim", hidden, heads)
	}
	return cmp.Or(headDim, hidden/heads)
}

// attentionOf returns attention without biases. If kvHeads is zero, each query head has its own keys and values.
func (b *builder) attentionOf(headDim, kvHeads int) attention {
	queries := b.units("num_attention_heads", headDim)
	kvHeads = cmp.Or(kvHeads, queries.units)
	if queries.units%kvHeads != 0 {
		b.failf("num_attention_heads is %d, which is not a multiple of num_key_value_heads, %d", queries.units, kvHeads)
	}
	return attention{queries: queries, keys: keyHeads(kvHeads, headDim)}
}

// keyHeads returns the heads of the keys or of the values.
func keyHeads(count, headDim int) part {
	return part{units: count, width: headDim, key: "num_key_value_heads", copied: true}
}

// addAttention adds the given ones of the projections q, k and v, and then the output projection.
func (b *builder) addAttention(a attention, projections ...role) {
	for _, r := range projections {
		heads := a.keys
		if r == "q" {
			heads = a.queries
		}
		b.add(r, b.hidden(), features{heads}, a.qkvBias)
	}
	b.add("out", features{a.queries}, b.hidden(), a.outBias)
}

// fusedQKV returns attention whose checkpoints store the queries, keys and values as one matrix.
func fusedQKV(add sublayer) sublayer { return storedFused(add, qkvFusion) }

// latentAttention is DeepSeek's multi-head latent attention.
func latentAttention(b *builder) {
	bias := b.flag("attention_bias")
	heads := func(width int) features { return features{b.units("num_attention_heads", width)} }
	nonRotaryDim := b.size("qk_nope_head_dim")
	rotaryDim := b.size("qk_rope_head_dim")
	valueDim := b.size("v_head_dim")

	if queryRank := b.optionalSize("q_lora_rank"); queryRank > 0 {
		b.add("q_a", b.hidden(), plain(queryRank), bias)
		b.add("q_b", plain(queryRank), heads(nonRotaryDim+rotaryDim), false)
	} else {
		b.add("q", b.hidden(), heads(nonRotaryDim+rotaryDim), false)
	}

	kvRank := b.size("kv_lora_rank")
	b.add("kv_a", b.hidden(), plain(kvRank+rotaryDim), bias)
	b.add("kv_b", plain(kvRank), heads(nonRotaryDim+valueDim), false)
	b.add("out", heads(valueDim), b.hidden(), bias)
}

// indexer is the part of DeepSeek's sparse attention that chooses the tokens to attend to.
func indexer(b *builder) {
	heads, headDim := b.size("index_n_heads"), b.size("index_head_dim")
	b.add("index_q", plain(b.size("q_lora_rank")), plain(heads*headDim), false)
	b.add("index_k", b.hidden(), plain(headDim), false)
	b.add("index_weights", b.hidden(), plain(heads), false)
}

// hasOwnIndexer reports whether a block of GLM-5 has an indexer. The others reuse an earlier block's choice.
func hasOwnIndexer(b *builder) bool {
	for _, key := range []string{"indexer_types", "index_topk_pattern"} {
		if kind := b.kindOfBlock(key, b.block, "full", "F", "shared", "S"); kind != "" {
			return kind == "full" || kind == "F"
		}
	}

	offset := 2
	if b.value("index_skip_topk_offset") != nil {
		offset = b.optionalSize("index_skip_topk_offset")
	}
	return max(b.block-offset+1, 0)%max(b.optionalSize("index_topk_freq"), 1) == 0
}
