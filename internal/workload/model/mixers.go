package model

import "cmp"

// A hybrid model replaces the attention of most blocks with a recurrent mixer: Mamba 2 or Gated DeltaNet.

// isAttentionEvery returns the condition that a block of a hybrid model has attention. If the configuration does not
// list the blocks' types, every interval-th block has it, or none if the interval is zero.
func isAttentionEvery(interval int) condition {
	return func(b *builder) bool {
		kind := b.kindOfBlock("layer_types", b.block, "full_attention", "attention", "linear_attention", "mamba")
		if kind != "" {
			return kind == "full_attention" || kind == "attention"
		}
		every := cmp.Or(b.optionalSize("full_attention_interval"), interval)
		return every > 0 && (b.block+1)%every == 0
	}
}

// addMamba adds a Mamba 2 mixer. Its first projection gives a gate, an input and a time step for each head, and the
// two state vectors B and C for each group of heads.
func (b *builder) addMamba(heads, groups part, bias bool) {
	timeSteps := heads
	timeSteps.width = 1
	groups.copied = true
	b.add("mixer_in", b.hidden(), features{heads, heads, groups, groups, timeSteps}, bias)
	b.add("mixer_out", features{heads}, b.hidden(), bias)
}

func graniteMamba(b *builder) {
	headDim := b.size("mamba_expand") * b.size("hidden_size") / b.size("mamba_n_heads")
	groups := b.units("mamba_n_groups", b.size("mamba_d_state"))
	b.addMamba(b.units("mamba_n_heads", min(headDim, maxSize)), groups, b.flag("mamba_proj_bias"))
}

// qwenHybrid returns the mixer of Qwen3-Next and its successors, where every fourth block has attention.
func qwenHybrid(recurrent sublayer) sublayer {
	return either(isAttentionEvery(4), gatedAttention, recurrent)
}

// deltaNet is Gated DeltaNet. Besides queries, keys and values, it projects to a gate z, and to the strengths b and a
// with which each head writes and forgets.
func deltaNet(b *builder) {
	keys := b.units("linear_num_key_heads", b.size("linear_key_head_dim"))
	values := b.units("linear_num_value_heads", b.size("linear_value_head_dim"))
	strengths := b.units("linear_num_value_heads", 1)

	b.add("mixer_qkv", b.hidden(), features{keys, keys, values}, false)
	b.add("mixer_z", b.hidden(), features{values}, false)
	b.add("mixer_b", b.hidden(), features{strengths}, false)
	b.add("mixer_a", b.hidden(), features{strengths}, false)
	b.add("mixer_out", features{values}, b.hidden(), false)
}

var fusedDeltaNet = storedFused(deltaNet, deltaNetFusions...)
