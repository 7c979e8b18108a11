package model

import "cmp"

// The layers are split among GPUs as Megatron-LM and vLLM split them: the first of a pair by its
// outputs, and the second by its inputs.

// shard returns one GPU's part of a size.
func (b *builder) shard(what string, size int) int {
	if size%b.tp != 0 {
		b.failf("%s is %d, which %d GPUs cannot share equally", what, size, b.tp)
	}
	return size / b.tp
}

func (b *builder) add(l linear) {
	if l.count > 0 {
		b.layers = append(b.layers, l)
	}
}

// addSummed adds the second of a pair. If GPUs share it, its bias must wait for the sum of their outputs.
func (b *builder) addSummed(l linear) {
	l.bias = l.bias && b.tp == 1
	b.add(l)
}

func (b *builder) hidden() int { return b.size("hidden_size") }
func (b *builder) blocks() int { return b.size("num_hidden_layers") }

// attention adds the fused projection to queries, keys and values, and the one from the heads' outputs.
func (b *builder) attention(qkvBias, outBias bool) {
	hidden, heads := b.hidden(), b.size("num_attention_heads")
	width, kvHeads := b.optional("head_dim"), cmp.Or(b.optional("num_key_value_heads"), heads)
	if width == 0 {
		if width = hidden / heads; hidden%heads != 0 {
			b.failf("hidden_size is %d, which %d heads cannot share, and there is no head_dim", hidden, heads)
		}
	}
	if heads%kvHeads != 0 {
		b.failf("num_attention_heads is %d, which is no multiple of num_key_value_heads, %d", heads, kvHeads)
	}
	if b.tp%kvHeads == 0 {
		kvHeads = b.tp // each GPU keeps a copy of one
	}
	heads, kvHeads = b.shard("num_attention_heads", heads), b.shard("num_key_value_heads", kvHeads)
	b.add(linear{name: "qkv", in: hidden, out: (heads + 2*kvHeads) * width, count: b.blocks(), bias: qkvBias})
	b.addSummed(linear{name: "out", in: heads * width, out: hidden, count: b.blocks(), bias: outBias})
}

// latentAttention adds DeepSeek's projections, which pass through a low rank that every GPU computes whole.
func (b *builder) latentAttention() {
	hidden, blocks, bias := b.hidden(), b.blocks(), b.flag("attention_bias")
	heads := b.shard("num_attention_heads", b.size("num_attention_heads"))
	plain, rotary, value := b.size("qk_nope_head_dim"), b.size("qk_rope_head_dim"), b.size("v_head_dim")
	if rank := b.optional("q_lora_rank"); rank > 0 {
		b.add(linear{name: "q_a", in: hidden, out: rank, count: blocks, bias: bias})
		b.add(linear{name: "q_b", in: rank, out: heads * (plain + rotary), count: blocks})
	} else {
		b.add(linear{name: "q", in: hidden, out: heads * (plain + rotary), count: blocks})
	}
	rank := b.size("kv_lora_rank")
	b.add(linear{name: "kv_a", in: hidden, out: rank + rotary, count: blocks, bias: bias})
	b.add(linear{name: "kv_b", in: rank, out: heads * (plain + value), count: blocks})
	b.addSummed(linear{name: "out", in: heads * value, out: hidden, count: blocks, bias: bias})
}

// mlp adds a pair of layers with biases and no gate.
func (b *builder) mlp() {
	width := b.shard("intermediate_size", b.size("intermediate_size"))
	b.add(linear{name: "up", in: b.hidden(), out: width, count: b.blocks(), bias: true})
	b.addSummed(linear{name: "down", in: width, out: b.hidden(), count: b.blocks(), bias: true})
}

// gatedMLP adds the fused gate and up projections, and the down projection.
// They take their counts and bias from like, and the start of their names.
func (b *builder) gatedMLP(like linear, width int) {
	up, down := like, like
	width = b.shard("the width of "+like.name+"gate_up", width)
	up.name, up.in, up.out = like.name+"gate_up", b.hidden(), 2*width
	down.name, down.in, down.out = like.name+"down", width, b.hidden()
	b.add(up)
	b.addSummed(down)
}

// dense adds the gated MLP of some blocks.
func (b *builder) dense(blocks int, widthKey string) {
	if blocks > 0 {
		b.gatedMLP(linear{count: blocks, bias: b.flag("mlp_bias")}, b.size(widthKey))
	}
}

// experts adds the router and the routed experts of some blocks. Each GPU has a part of every expert.
func (b *builder) experts(blocks int, countKey, widthKey string) {
	if blocks == 0 {
		return
	}
	experts, chosen := b.size(countKey), b.size("num_experts_per_tok")
	if chosen > experts {
		b.failf("num_experts_per_tok is %d, but %s is only %d", chosen, countKey, experts)
	}
	b.add(linear{name: "router", in: b.hidden(), out: experts, count: blocks})
	b.gatedMLP(linear{name: "expert_", count: blocks, experts: experts, chosen: chosen}, b.size(widthKey))
}

// blocksWhere counts the blocks whose indexes pass a test.
func (b *builder) blocksWhere(test func(index int) bool) (count int) {
	for i := range b.blocks() {
		if test(i) {
			count++
		}
	}
	return count
}

// head adds the projection to the vocabulary, which is padded if the GPUs cannot share it equally.
func (b *builder) head(bias bool) {
	if b.predicts {
		b.add(linear{name: "head", in: b.hidden(), out: ceilDiv(b.size("vocab_size"), b.tp), count: 1, bias: bias})
	}
}
