package model

import (
	"slices"
	"strings"
)

// role is what a layer does in a model, such as "qkv" or "expert_down". It also names the layer's items.
// A layer of a checkpoint whose name is not in [roleTable] has that name as its role.
type role string

// split says how tensor parallelism divides a layer. It follows Megatron-LM and vLLM, where attention and the MLP each
// have a pair of layers. The GPUs divide the outputs of the first and the inputs of the second, and then add up.
type split int

const (
	whole     split = iota // every GPU computes all of the layer
	byOutputs              // column-parallel
	byInputs               // row-parallel
)

// roleRow is what is known of a role.
type roleRow struct {
	role  role
	split split
	// module is the layer's usual path, from its block if it is in one.
	module string
	// endings are how its path may end in a checkpoint, in lower case and without numbers. The experts and cross
	// attention have none, because their layers have the names of the MLP's and attention's.
	endings string
}

// roleTable has a row for each role, in the order in which their items are listed.
var roleTable = []roleRow{
	// Attention. The roles that end in _a and _b are the two low-rank halves of a projection of latent attention.
	{"qkv_a", whole, "self_attn.fused_qkv_a_proj", "fused_qkv_a_proj"},
	{"q_a", whole, "self_attn.q_a_proj", "q_a_proj wq_a"},
	{"q_b", byOutputs, "self_attn.q_b_proj", "q_b_proj wq_b"},
	{"q", byOutputs, "self_attn.q_proj", "q_proj query wq q_lin q to_q"},
	{"k", byOutputs, "self_attn.k_proj", "k_proj key wk k_lin k to_k"},
	{"v", byOutputs, "self_attn.v_proj", "v_proj value wv v_lin v to_v"},
	{"qkv", byOutputs, "self_attn.qkv_proj", "qkv_proj qkv wqkv c_attn query_key_value w_pack"},
	{"kv_a", whole, "self_attn.kv_a_proj_with_mqa", "kv_a_proj_with_mqa wkv_a"},
	{"kv_b", byOutputs, "self_attn.kv_b_proj", "kv_b_proj wkv_b"},
	{"out", byInputs, "self_attn.o_proj", "o_proj out_proj wo o out_lin to_out attn.c_proj attention.output.dense " +
		"self_attn.dense attention.dense self_attention.dense"},

	// The attention of a decoder to an encoder.
	{"cross_q", byOutputs, "encoder_attn.q_proj", ""},
	{"cross_k", byOutputs, "encoder_attn.k_proj", ""},
	{"cross_v", byOutputs, "encoder_attn.v_proj", ""},
	{"cross_kv", byOutputs, "encoder_attn.kv_proj", ""},
	{"cross_out", byInputs, "encoder_attn.out_proj", ""},

	// The indexer of sparse attention, which chooses the tokens to attend to.
	{"index_q", whole, "self_attn.indexer.wq_b", "indexer.wq_b"},
	{"index_k", whole, "self_attn.indexer.wk", "indexer.wk"},
	{"index_weights", whole, "self_attn.indexer.weights_proj", "indexer.weights_proj"},
	{"index_k_weights", whole, "self_attn.indexer.wk_weights_proj", "indexer.wk_weights_proj"},

	// The mixers that replace attention: Mamba and Gated DeltaNet.
	{"mixer_in", byOutputs, "mixer.in_proj", "in_proj"},
	{"mixer_qkv", byOutputs, "linear_attn.in_proj_qkv", "in_proj_qkv"},
	{"mixer_z", byOutputs, "linear_attn.in_proj_z", "in_proj_z"},
	{"mixer_qkvz", byOutputs, "linear_attn.in_proj_qkvz", "in_proj_qkvz"},
	{"mixer_b", byOutputs, "linear_attn.in_proj_b", "in_proj_b"},
	{"mixer_a", byOutputs, "linear_attn.in_proj_a", "in_proj_a"},
	{"mixer_ba", byOutputs, "linear_attn.in_proj_ba", "in_proj_ba"},
	{"mixer_out", byInputs, "linear_attn.out_proj", "linear_attn.out_proj mixer.out_proj mamba.out_proj"},

	// The MLP.
	{"gate", byOutputs, "mlp.gate_proj", "gate_proj w1 wi_0"},
	{"up", byOutputs, "mlp.up_proj", "up_proj w3 wi_1 wi fc1 c_fc fc_in lin1 dense_h_to_4h intermediate.dense"},
	{"gate_up", byOutputs, "mlp.gate_up_proj", "gate_up_proj input_linear mlp.wi"},
	{"down", byInputs, "mlp.down_proj", "down_proj w2 fc2 c_proj fc_out lin2 dense_4h_to_h output.dense output_linear mlp.wo " +
		"densereludense.wo"},

	// The experts. The first routed expert's module stands for all of them.
	{"router", whole, "mlp.gate", "gate router router.proj router.layer gate.wg"},
	{"to_latent", whole, "mlp.fc1_latent_proj", "fc1_latent_proj"},
	{"expert_gate", byOutputs, "mlp.experts.0.gate_proj", ""},
	{"expert_up", byOutputs, "mlp.experts.0.up_proj", ""},
	{"expert_gate_up", byOutputs, "mlp.experts.0.gate_proj", ""},
	{"expert_down", byInputs, "mlp.experts.0.down_proj", ""},
	{"from_latent", whole, "mlp.fc2_latent_proj", "fc2_latent_proj"},
	{"shared_gate", byOutputs, "mlp.shared_experts.gate_proj", ""},
	{"shared_up", byOutputs, "mlp.shared_experts.up_proj", ""},
	{"shared_gate_up", byOutputs, "shared_mlp.input_linear", ""},
	{"shared_down", byInputs, "mlp.shared_experts.down_proj", ""},
	{"shared_router", whole, "mlp.shared_expert_gate", "shared_expert_gate"},

	// Gemma's embeddings for each block.
	{"per_layer_gate", whole, "per_layer_input_gate", "per_layer_input_gate"},
	{"per_layer_out", whole, "per_layer_projection", "per_layer_projection"},
	{"per_layer_in", byOutputs, "model.per_layer_model_projection", "per_layer_model_projection"},

	// The projection to the vocabulary, and the layer before it in a masked language model.
	{"transform", whole, "head.dense", "head.dense transform.dense lm_head.dense vocab_transform"},
	{"head", byOutputs, "lm_head", "lm_head head decoder output output_layer embed_out proj_out vocab_projector"},
}

// neverQuantized are the roles that quantized checkpoints keep in their own type, whether or not they list them.
var neverQuantized = []role{"router", "shared_router", "index_weights", "head"}

// index returns the role's place in [roleTable], or -1.
func (r role) index() int {
	return slices.IndexFunc(roleTable, func(row roleRow) bool { return row.role == r })
}

// row returns what is known of the role. An unknown one stays whole.
func (r role) row() roleRow {
	if i := r.index(); i >= 0 {
		return roleTable[i]
	}
	return roleRow{role: r}
}

// roleByEnding maps each of the table's endings to its role.
var roleByEnding = func() map[string]role {
	roles := map[string]role{}
	for _, row := range roleTable {
		for ending := range strings.FieldsSeq(row.endings) {
			roles[ending] = row.role
		}
	}
	return roles
}()

var (
	sharedExpertModules   = []string{"shared_expert", "shared_experts", "shared_mlp"}
	crossAttentionModules = []string{"encoder_attn", "cross_attn", "crossattention", "encdecattention", "attn2"}
)

// roleOf returns the role of a checkpoint's layer. The longest ending of its path that is known decides.
func roleOf(module string, isExpert bool) role {
	words := slices.DeleteFunc(strings.Split(strings.ToLower(module), "."), isNumber)
	found := role("linear")
	for start := len(words) - 1; start >= 0; start-- {
		if known, ok := roleByEnding[strings.Join(words[start:], ".")]; ok {
			found = known
		} else if start == len(words)-1 {
			found = role(words[start])
		}
	}

	isInside := func(modules []string) bool {
		return slices.ContainsFunc(words, func(word string) bool { return slices.Contains(modules, word) })
	}
	switch {
	case isExpert:
		return "expert_" + found
	case isInside(sharedExpertModules):
		return "shared_" + found
	case isInside(crossAttentionModules):
		return "cross_" + found
	case found == "head" && blockOf(module) >= 0:
		return "linear" // a block's layer that only has a name like the head's
	}
	return found
}
