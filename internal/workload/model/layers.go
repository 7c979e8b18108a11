package model

import "cmp"

// Tensor parallelism follows Megatron-LM and vLLM. Attention and the MLP each have a pair of linear layers. The first
// is column-parallel: the GPUs divide its outputs. The second is row-parallel: they divide its inputs, and then add
// up their results.

// shard returns one GPU's part of a size. The name describes the size in the error if the GPUs cannot divide it.
func (b *builder) shard(name string, size int) int {
	if size%b.tp != 0 {
		b.failf("%s is %d, which %d GPUs cannot share equally", name, size, b.tp)
	}
	return size / b.tp
}

// add adds a layer, unless its count is zero.
func (b *builder) add(l linear) {
	if l.count > 0 {
		b.layers = append(b.layers, l)
	}
}

// addRowParallel adds the second layer of a pair. With several GPUs its bias cannot be an epilogue, because the bias
// is added only after their results have been summed.
func (b *builder) addRowParallel(l linear) {
	l.bias = l.bias && b.tp == 1
	b.add(l)
}

// attentionBias says which of attention's two projections have a bias.
type attentionBias struct{ qkv, out bool }

// configuredAttentionBias returns the biases that the key attention_bias sets for both projections.
func (b *builder) configuredAttentionBias() attentionBias {
	bias := b.flag("attention_bias")
	return attentionBias{qkv: bias, out: bias}
}

// addAttention adds the fused projection to queries, keys and values, and the output projection.
func (b *builder) addAttention(bias attentionBias) {
	hidden := b.hiddenSize()
	heads := b.size("num_attention_heads")
	headDim := b.optionalSize("head_dim")
	kvHeads := cmp.Or(b.optionalSize("num_key_value_heads"), heads)

	if headDim == 0 {
		headDim = hidden / heads
		if hidden%heads != 0 {
			b.failf("hidden_size is %d, which %d heads cannot share, and there is no head_dim", hidden, heads)
		}
	}
	if heads%kvHeads != 0 {
		b.failf("num_attention_heads is %d, which is not a multiple of num_key_value_heads, %d", heads, kvHeads)
	}

	if b.tp%kvHeads == 0 {
		kvHeads = b.tp // the key and value heads are replicated, so that each GPU has one
	}
	heads = b.shard("num_attention_heads", heads)
	kvHeads = b.shard("num_key_value_heads", kvHeads)

	blocks := b.blockCount()
	b.add(linear{name: "qkv", in: hidden, out: (heads + 2*kvHeads) * headDim, count: blocks, bias: bias.qkv})
	b.addRowParallel(linear{name: "out", in: heads * headDim, out: hidden, count: blocks, bias: bias.out})
}

// addLatentAttention adds the projections of DeepSeek's multi-head latent attention. The projections down to a low
// rank, q_a and kv_a, are not divided: every GPU computes them in full.
func (b *builder) addLatentAttention() {
	hidden := b.hiddenSize()
	blocks := b.blockCount()
	bias := b.flag("attention_bias")
	heads := b.shard("num_attention_heads", b.size("num_attention_heads"))
	nonRotaryDim := b.size("qk_nope_head_dim")
	rotaryDim := b.size("qk_rope_head_dim")
	valueDim := b.size("v_head_dim")

	queryWidth := heads * (nonRotaryDim + rotaryDim)
	if queryRank := b.optionalSize("q_lora_rank"); queryRank > 0 {
		b.add(linear{name: "q_a", in: hidden, out: queryRank, count: blocks, bias: bias})
		b.add(linear{name: "q_b", in: queryRank, out: queryWidth, count: blocks})
	} else {
		b.add(linear{name: "q", in: hidden, out: queryWidth, count: blocks})
	}

	kvRank := b.size("kv_lora_rank")
	b.add(linear{name: "kv_a", in: hidden, out: kvRank + rotaryDim, count: blocks, bias: bias})
	b.add(linear{name: "kv_b", in: kvRank, out: heads * (nonRotaryDim + valueDim), count: blocks})
	b.addRowParallel(linear{name: "out", in: heads * valueDim, out: hidden, count: blocks, bias: bias})
}

// addUngatedMLP adds the up and down projections of an MLP that has biases and no gate.
func (b *builder) addUngatedMLP() {
	width := b.shard("intermediate_size", b.size("intermediate_size"))
	b.add(linear{name: "up", in: b.hiddenSize(), out: width, count: b.blockCount(), bias: true})
	b.addRowParallel(linear{name: "down", in: width, out: b.hiddenSize(), count: b.blockCount(), bias: true})
}

// addGatedMLP adds the fused gate and up projection, and the down projection. Both layers copy their count, bias and
// experts from template, whose name is the prefix of their names.
func (b *builder) addGatedMLP(template linear, width int) {
	up := template
	up.name += "gate_up"
	width = b.shard("the width of "+up.name, width)
	up.in = b.hiddenSize()
	up.out = 2 * width
	b.add(up)

	down := template
	down.name += "down"
	down.in = width
	down.out = b.hiddenSize()
	b.addRowParallel(down)
}

// addDenseMLP adds the gated MLP of the given number of blocks, which have no experts. widthKey holds its width.
func (b *builder) addDenseMLP(blocks int, widthKey string) {
	if blocks > 0 {
		b.addGatedMLP(linear{count: blocks, bias: b.flag("mlp_bias")}, b.size(widthKey))
	}
}

// addExperts adds the router and the routed experts of the given number of blocks. countKey holds the number of
// experts, and widthKey the width of each. Every GPU has a part of every expert.
func (b *builder) addExperts(blocks int, countKey, widthKey string) {
	if blocks == 0 {
		return
	}

	experts := b.size(countKey)
	perToken := b.size("num_experts_per_tok")
	if perToken > experts {
		b.failf("num_experts_per_tok is %d, but %s is only %d", perToken, countKey, experts)
	}

	b.add(linear{name: "router", in: b.hiddenSize(), out: experts, count: blocks})
	b.addGatedMLP(linear{name: "expert_", count: blocks, experts: experts, expertsPerToken: perToken}, b.size(widthKey))
}

// countBlocks returns the number of blocks for whose index, from 0, the function returns true.
func (b *builder) countBlocks(include func(index int) bool) int {
	count := 0
	for i := range b.blockCount() {
		if include(i) {
			count++
		}
	}
	return count
}

// Arguments of addHead.
const (
	withBias = true
	noBias   = false
)

// addHead adds the projection to the vocabulary, if the model has one. The vocabulary is padded if the GPUs cannot
// divide it equally.
func (b *builder) addHead(bias bool) {
	if !b.hasHead {
		return
	}
	hidden := b.hiddenSize()
	vocabulary := ceilDiv(b.size("vocab_size"), b.tp)
	b.add(linear{name: "head", in: hidden, out: vocabulary, count: 1, bias: bias})
}
