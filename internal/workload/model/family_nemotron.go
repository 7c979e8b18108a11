package model

import "cmp"

// Each block of Nemotron-H has one sublayer, which is Mamba, attention, an MLP or experts. None has a gate.
// A configuration gives their kinds as a list of words, or in its older form as a string of letters.

const (
	nemotronListKey    = "layers_block_type"
	nemotronPatternKey = "hybrid_override_pattern"
)

func countNemotronBlocks(b *builder) {
	pattern, _ := b.value(nemotronPatternKey).(string)
	count := cmp.Or(len(b.list(nemotronListKey)), len(pattern))
	if count == 0 {
		b.failf("%s is missing, and so is %s", nemotronPatternKey, nemotronListKey)
	}
	b.set("num_hidden_layers", count)
}

func nemotronBlock(b *builder) {
	kind := b.kindOfBlock(nemotronListKey, b.block, "linear_attention", "mamba", "full_attention", "attention", "mlp", "moe")
	if kind == "" {
		kind = b.kindOfBlock(nemotronPatternKey, b.block, "M", "*", "-", "E")
	}

	switch kind {
	case "M", "linear_attention", "mamba":
		groupsKey := "n_groups"
		if b.value("mamba_n_groups") != nil {
			groupsKey = "mamba_n_groups"
		}
		heads := b.units("mamba_num_heads", b.size("mamba_head_dim"))
		b.addMamba(heads, b.units(groupsKey, b.size("ssm_state_size")), b.flag("use_bias"))
	case "*", "full_attention", "attention":
		attentionWith(never, never)(b)
	case "-", "mlp":
		b.addUngatedMLP("", b.size("intermediate_size"), b.flag("mlp_bias"))
	case "E", "moe":
		nemotronExperts(b)
	}
}

// nemotronExperts may work in a latent space, which is narrower than the model.
func nemotronExperts(b *builder) {
	bias := b.flag("mlp_bias")
	space := b.hidden()
	if latent := b.optionalSize("moe_latent_size"); latent > 0 {
		space = plain(latent)
		b.add("to_latent", b.hidden(), space, bias)
		b.add("from_latent", space, b.hidden(), bias)
	}

	routing := b.addRouter("n_routed_experts", "num_experts_per_tok")
	width := plain(b.size("moe_intermediate_size"))
	b.addExperts(routing, "expert_up", space, width)
	b.addExperts(routing, "expert_down", width, space)
	b.addUngatedMLP("shared_", b.size("moe_shared_expert_intermediate_size"), bias)
}
