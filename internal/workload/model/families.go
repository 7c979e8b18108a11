package model

import (
	"cmp"
	"maps"
)

// family is an architecture, and the values that transformers gives the keys that a configuration leaves out.
type family struct {
	build                    func(*builder)
	defaults, nestedDefaults Config
}

// families are by model_type.
var families = map[string]family{
	"llama":       {llama, nil, dimensions(32, 4096, 32, 11008, 32000)},
	"llama4_text": {llama4, Config{"num_key_value_heads": 8, "head_dim": 128}, nil},

	"mistral":    {llama, Config{"num_key_value_heads": 8}, dimensions(32, 4096, 32, 14336, 32000)},
	"ministral":  {llama, Config{"num_key_value_heads": 8}, nil},
	"ministral3": {llama, Config{"num_key_value_heads": 8, "head_dim": 128}, nil},
	"mixtral":    {mixtral, Config{"num_key_value_heads": 8}, nil},

	"gemma":       {llama, Config{"num_key_value_heads": 16, "head_dim": 256}, dimensions(28, 3072, 16, 24576, 256000)},
	"gemma2":      {llama, Config{"num_key_value_heads": 4, "head_dim": 256}, dimensions(26, 2304, 8, 9216, 256000)},
	"gemma3_text": {llama, Config{"num_key_value_heads": 4, "head_dim": 256}, dimensions(26, 2304, 8, 9216, 262208)},

	"qwen2":             {qwen2, Config{"num_key_value_heads": 32}, dimensions(32, 4096, 32, 22016, 151936)},
	"qwen2_vl":          {qwen2, Config{"num_key_value_heads": 8}, nil},
	"qwen2_vl_text":     {qwen2, Config{"num_key_value_heads": 8}, nil},
	"qwen2_5_vl":        {qwen2, Config{"num_key_value_heads": 8}, nil},
	"qwen2_5_vl_text":   {qwen2, Config{"num_key_value_heads": 8}, nil},
	"qwen2_moe":         {qwen2MoE, Config{"num_key_value_heads": 16, "qkv_bias": true}, nil},
	"qwen3":             {llama, Config{"num_key_value_heads": 32, "head_dim": 128}, dimensions(32, 4096, 32, 22016, 151936)},
	"qwen3_vl_text":     {llama, Config{"num_key_value_heads": 32, "head_dim": 128}, nil},
	"qwen3_moe":         {qwen3MoE, Config{"num_key_value_heads": 4}, nil},
	"qwen3_vl_moe_text": {qwen3MoE, Config{"num_key_value_heads": 16}, nil},

	"phi":    {phi, nil, nil},
	"phi3":   {phi3, nil, nil},
	"phimoe": {mixtral, Config{"num_key_value_heads": 8}, nil},

	"deepseek_v2": {deepSeek, Config{"q_lora_rank": 1536, "n_shared_experts": 2}, nil},
	"deepseek_v3": {deepSeek, Config{"q_lora_rank": 1536, "n_shared_experts": 1, "first_k_dense_replace": 3}, nil},

	"gpt2":        {gpt2, nil, nil},
	"bert":        {bert, nil, nil},
	"roberta":     {bert, nil, nil},
	"xlm-roberta": {bert, nil, nil},
}

func dimensions(blocks, hidden, heads, intermediate, vocabulary int) Config {
	return Config{
		"num_hidden_layers": blocks, "hidden_size": hidden, "num_attention_heads": heads,
		"intermediate_size": intermediate, "vocab_size": vocabulary,
	}
}

func llama(b *builder) {
	b.attention(b.flag("attention_bias"), b.flag("attention_bias"))
	b.dense(b.blocks(), "intermediate_size")
	b.head(false)
}

func llama4(b *builder) {
	b.attention(b.flag("attention_bias"), b.flag("attention_bias"))
	sparse := b.blocks() / cmp.Or(b.optional("interleave_moe_layer_step"), 1)
	if listed := b.listed("moe_layers"); b.config["moe_layers"] != nil {
		sparse = b.blocksWhere(func(i int) bool { return listed[i] })
	}
	b.dense(b.blocks()-sparse, "intermediate_size_mlp")
	b.experts(sparse, "num_local_experts", "intermediate_size")
	b.gatedMLP(linear{name: "shared_", count: sparse}, b.size("intermediate_size"))
	b.head(false)
}

func mixtral(b *builder) {
	b.attention(b.flag("attention_bias"), b.flag("attention_bias"))
	b.experts(b.blocks(), "num_local_experts", "intermediate_size")
	b.head(b.flag("lm_head_bias"))
}

func qwen2(b *builder) {
	b.attention(true, false)
	b.dense(b.blocks(), "intermediate_size")
	b.head(false)
}

func qwen2MoE(b *builder) {
	b.attention(b.flag("qkv_bias"), false)
	sparse := qwenExperts(b)
	b.gatedMLP(linear{name: "shared_", count: sparse}, b.size("shared_expert_intermediate_size"))
	b.add(linear{name: "shared_router", in: b.hidden(), out: 1, count: sparse})
	b.head(false)
}

func qwen3MoE(b *builder) {
	b.attention(b.flag("attention_bias"), b.flag("attention_bias"))
	qwenExperts(b)
	b.head(false)
}

// qwenExperts adds the MLP or the routed experts of each block, and returns how many have experts.
func qwenExperts(b *builder) (sparse int) {
	step, denseOnly := cmp.Or(b.optional("decoder_sparse_step"), 1), b.listed("mlp_only_layers")
	sparse = b.blocksWhere(func(i int) bool { return (i+1)%step == 0 && !denseOnly[i] })
	countKey := "num_experts"
	if b.config["num_local_experts"] != nil { // as transformers 5 saves it
		countKey = "num_local_experts"
	}
	b.dense(b.blocks()-sparse, "intermediate_size")
	b.experts(sparse, countKey, "moe_intermediate_size")
	return sparse
}

func phi(b *builder) {
	b.attention(true, true)
	b.mlp()
	b.head(true)
}

func phi3(b *builder) {
	b.attention(false, false)
	b.dense(b.blocks(), "intermediate_size")
	b.head(false)
}

func deepSeek(b *builder) {
	b.latentAttention()
	first, step := b.optional("first_k_dense_replace"), cmp.Or(b.optional("moe_layer_freq"), 1)
	sparse := b.blocksWhere(func(i int) bool { return i >= first && i%step == 0 })
	b.dense(b.blocks()-sparse, "intermediate_size")
	b.experts(sparse, "n_routed_experts", "moe_intermediate_size")
	if shared := b.optional("n_shared_experts"); shared > 0 {
		b.gatedMLP(linear{name: "shared_", count: sparse, bias: b.flag("mlp_bias")}, shared*b.size("moe_intermediate_size"))
	}
	b.head(false)
}

func gpt2(b *builder) {
	hidden := b.size("n_embd")
	maps.Copy(b.config, dimensions(b.size("n_layer"), hidden, b.size("n_head"), cmp.Or(b.optional("n_inner"), 4*hidden), b.size("vocab_size")))
	b.attention(true, true)
	b.mlp()
	for i := range b.layers {
		b.layers[i].byInput = true // they are Conv1D, not Linear
	}
	b.head(false)
}

func bert(b *builder) {
	b.attention(true, true)
	b.mlp()
	if b.predicts {
		b.add(linear{name: "transform", in: b.hidden(), out: b.hidden(), count: 1, bias: true})
	}
	b.head(true)
}
