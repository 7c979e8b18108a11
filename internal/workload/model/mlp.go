package model

import (
	"cmp"
	"slices"
)

var (
	usualMLP     = gatedMLP("intermediate_size")
	usualExperts = routedExperts("num_local_experts", "intermediate_size")
)

// gatedMLP returns an MLP with a gate, given the key of its width.
func gatedMLP(widthKey string) sublayer {
	return func(b *builder) { b.addGatedMLP("", b.size(widthKey), b.flag("mlp_bias")) }
}

// addGatedMLP adds the gate, up and down projections. The prefix starts their roles.
func (b *builder) addGatedMLP(prefix role, width int, bias bool) {
	b.add(prefix+"gate", b.hidden(), plain(width), bias)
	b.addUngatedMLP(prefix, width, bias)
}

// addUngatedMLP adds the up and down projections. The prefix starts their roles.
func (b *builder) addUngatedMLP(prefix role, width int, bias bool) {
	b.add(prefix+"up", b.hidden(), plain(width), bias)
	b.add(prefix+"down", plain(width), b.hidden(), bias)
}

func biasedUngatedMLP(b *builder) { b.addUngatedMLP("", b.size("intermediate_size"), true) }

// fusedGateUp returns an MLP whose checkpoints store the gate and the up projection as one matrix.
func fusedGateUp(add sublayer) sublayer { return storedFused(add, gateUpFusions...) }

// routedExperts returns a router and its gated experts, given the keys of their number and of the width of each.
func routedExperts(countKey, widthKey string) sublayer {
	return func(b *builder) {
		routing := b.addRouter(countKey, "num_experts_per_tok")
		b.addGatedExperts(routing, b.size(widthKey))
	}
}

// routing is the number of a block's experts, and how many of them each token uses.
type routing struct{ experts, perToken int }

func (b *builder) addRouter(countKey, perTokenKey string) routing {
	r := routing{experts: b.size(countKey), perToken: b.size(perTokenKey)}
	if r.perToken > r.experts {
		b.failf("%s is %d, but %s is only %d", perTokenKey, r.perToken, b.usualKey(countKey), r.experts)
	}
	b.add("router", b.hidden(), plain(r.experts), false)
	return r
}

func (b *builder) addGatedExperts(r routing, width int) {
	b.addExperts(r, "expert_gate_up", b.hidden(), slices.Concat(plain(width), plain(width)))
	b.addExperts(r, "expert_down", plain(width), b.hidden())
}

// addExperts adds one layer of each expert.
func (b *builder) addExperts(r routing, layer role, in, out features) {
	w := b.add(layer, in, out, false)
	w.experts, w.expertsPerToken = r.experts, r.perToken
}

// transposedExperts are the usual ones, stored in×out.
var transposedExperts = edited(usualExperts, func(_ *builder, w *weight) { w.transposed = w.experts > 0 })

// sharedExpert returns an MLP that takes every token, beside the routed experts, given the key of its width.
func sharedExpert(widthKey string) sublayer {
	return func(b *builder) { b.addGatedMLP("shared_", b.size(widthKey), false) }
}

// deepSeekSharedExperts run as one MLP with the sum of their widths.
func deepSeekSharedExperts(b *builder) {
	if count := b.optionalSize("n_shared_experts"); count > 0 {
		b.addGatedMLP("shared_", count*b.size("moe_intermediate_size"), b.flag("mlp_bias"))
	}
}

// qwenSharedExpert has a router of its own, which gives each token's weight for it.
func qwenSharedExpert(b *builder) {
	sharedExpert("shared_expert_intermediate_size")(b)
	b.add("shared_router", b.hidden(), plain(1), false)
}

func deepSeekHasExperts(b *builder) bool {
	if kind := b.kindOfBlock("mlp_layer_types", b.block, "dense", "sparse"); kind != "" {
		return kind == "sparse"
	}
	return b.block >= b.optionalSize("first_k_dense_replace") && b.block%cmp.Or(b.optionalSize("moe_layer_freq"), 1) == 0
}

func oneDenseBlock(b *builder) { b.set("first_k_dense_replace", 1) }

// llama4HasExperts holds at a fixed interval, unless moe_layers lists the blocks.
func llama4HasExperts(b *builder) bool {
	if b.value("moe_layers") != nil {
		return b.listsNumber("moe_layers", b.block)
	}
	return (b.block+1)%cmp.Or(b.optionalSize("interleave_moe_layer_step"), 1) == 0
}

func qwenHasExperts(b *builder) bool {
	isDenseOnly := b.listsNumber("mlp_only_layers", b.block)
	return (b.block+1)%cmp.Or(b.optionalSize("decoder_sparse_step"), 1) == 0 && !isDenseOnly
}

// qwenExpertCount accepts the key under which some versions of transformers save the number of experts.
func qwenExpertCount(b *builder) {
	if count := b.values["num_local_experts"]; count != nil {
		b.set("num_experts", count)
	}
}
