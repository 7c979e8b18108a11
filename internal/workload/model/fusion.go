package model

import "slices"

// fusion joins layers that take the same input into one GEMM.
type fusion struct {
	into    role
	members []role
}

var (
	qkvFusion     = fusion{"qkv", []role{"q", "k", "v"}}
	expertFusion  = fusion{"expert_gate_up", []role{"expert_gate", "expert_up"}}
	gateUpFusions = []fusion{
		{"gate_up", []role{"gate", "up"}},
		{"shared_gate_up", []role{"shared_gate", "shared_up"}},
	}
	deltaNetFusions = []fusion{
		{"mixer_qkvz", []role{"mixer_qkv", "mixer_z"}},
		{"mixer_ba", []role{"mixer_b", "mixer_a"}},
	}

	// commonFusions are those that inference servers agree on.
	commonFusions = slices.Concat(gateUpFusions, []fusion{qkvFusion, {"cross_kv", []role{"cross_k", "cross_v"}}})
	vllmFusions   = slices.Concat(commonFusions, deltaNetFusions, []fusion{
		// Queries and keys that are left by now have no values. The keys serve as those, and vLLM computes them twice.
		{"qkv", []role{"q", "k", "k"}},
		{"qkv_a", []role{"q_a", "kv_a"}},
		{"index_k_weights", []role{"index_k", "index_weights"}},
	})
)

// fuse returns the weights with each fusion made wherever one module holds all of its members.
func fuse(weights []weight, fusions ...fusion) []weight {
	for _, f := range fusions {
		weights = f.apply(weights)
	}
	return weights
}

func (f fusion) apply(weights []weight) []weight {
	// Layers can be fused only if they agree in all of this.
	type sibling struct {
		parent    string
		role      role
		in        int
		precision precision
		// A block may have experts of several widths, so those of each width are fused apart.
		experts, expertWidth int
	}
	siblingOf := func(w weight, r role) sibling {
		s := sibling{parent: parentOf(w.module), role: r, in: w.in.total(), precision: w.precision}
		if w.experts > 0 {
			s.experts, s.expertWidth = w.experts, w.out.total()
		}
		return s
	}
	indexOf := map[sibling]int{}
	for i, w := range weights {
		indexOf[siblingOf(w, w.role)] = i
	}

	// membersBeside returns the members that are in a weight's module, or nil unless all of them are.
	membersBeside := func(w weight) (members []weight) {
		for _, r := range f.members {
			i, found := indexOf[siblingOf(w, r)]
			if !found {
				return nil
			}
			members = append(members, weights[i])
		}
		return members
	}

	var result []weight
	for _, w := range weights {
		members := membersBeside(w)
		isThis := func(member weight) bool { return member.module == w.module }
		switch {
		case !slices.ContainsFunc(members, isThis):
			result = append(result, w)
		case isThis(members[0]):
			result = append(result, joined(f.into, members))
		default: // the first member has taken this one in
		}
	}
	return result
}

// joined returns one weight with the outputs of several. It has a bias if any of them has, with zeros for the rest.
func joined(r role, members []weight) weight {
	w := members[0]
	w.role = r
	for _, member := range members[1:] {
		w.out = slices.Concat(w.out, member.out)
		w.bias = w.bias || member.bias
	}
	return w
}
