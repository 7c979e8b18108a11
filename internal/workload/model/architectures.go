package model

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// architecture says how to build the layers of one model_type.
type architecture struct {
	// build adds the model's layers to a builder.
	build func(*builder)
	// defaults are the values that the transformers library gives to keys that a configuration leaves out.
	defaults Config
	// nestedDefaults are more defaults that apply only inside a text_config. Only there does transformers leave out
	// the main sizes when they equal its defaults.
	nestedDefaults Config
}

// architectures maps each supported model_type to its architecture.
var architectures = map[string]architecture{
	"llama": {
		build:          llama,
		nestedDefaults: dimensions{blocks: 32, hidden: 4096, heads: 32, intermediate: 11008, vocabulary: 32000}.config(),
	},
	"llama4_text": {build: llama4, defaults: Config{"num_key_value_heads": 8, "head_dim": 128}},

	"mistral": {
		build:          llama,
		defaults:       Config{"num_key_value_heads": 8},
		nestedDefaults: dimensions{blocks: 32, hidden: 4096, heads: 32, intermediate: 14336, vocabulary: 32000}.config(),
	},
	"ministral":  {build: llama, defaults: Config{"num_key_value_heads": 8}},
	"ministral3": {build: llama, defaults: Config{"num_key_value_heads": 8, "head_dim": 128}},
	"mixtral":    {build: mixtral, defaults: Config{"num_key_value_heads": 8}},

	"gemma": {
		build:          llama,
		defaults:       Config{"num_key_value_heads": 16, "head_dim": 256},
		nestedDefaults: dimensions{blocks: 28, hidden: 3072, heads: 16, intermediate: 24576, vocabulary: 256000}.config(),
	},
	"gemma2": {
		build:          llama,
		defaults:       Config{"num_key_value_heads": 4, "head_dim": 256},
		nestedDefaults: dimensions{blocks: 26, hidden: 2304, heads: 8, intermediate: 9216, vocabulary: 256000}.config(),
	},
	"gemma3_text": {
		build:          llama,
		defaults:       Config{"num_key_value_heads": 4, "head_dim": 256},
		nestedDefaults: dimensions{blocks: 26, hidden: 2304, heads: 8, intermediate: 9216, vocabulary: 262208}.config(),
	},

	"qwen2": {
		build:          qwen2,
		defaults:       Config{"num_key_value_heads": 32},
		nestedDefaults: dimensions{blocks: 32, hidden: 4096, heads: 32, intermediate: 22016, vocabulary: 151936}.config(),
	},
	"qwen2_vl":        {build: qwen2, defaults: Config{"num_key_value_heads": 8}},
	"qwen2_vl_text":   {build: qwen2, defaults: Config{"num_key_value_heads": 8}},
	"qwen2_5_vl":      {build: qwen2, defaults: Config{"num_key_value_heads": 8}},
	"qwen2_5_vl_text": {build: qwen2, defaults: Config{"num_key_value_heads": 8}},
	"qwen2_moe":       {build: qwen2MoE, defaults: Config{"num_key_value_heads": 16, "qkv_bias": true}},
	"qwen3": {
		build:          llama,
		defaults:       Config{"num_key_value_heads": 32, "head_dim": 128},
		nestedDefaults: dimensions{blocks: 32, hidden: 4096, heads: 32, intermediate: 22016, vocabulary: 151936}.config(),
	},
	"qwen3_vl_text":     {build: llama, defaults: Config{"num_key_value_heads": 32, "head_dim": 128}},
	"qwen3_moe":         {build: qwen3MoE, defaults: Config{"num_key_value_heads": 4}},
	"qwen3_vl_moe_text": {build: qwen3MoE, defaults: Config{"num_key_value_heads": 16}},

	"phi":    {build: phi},
	"phi3":   {build: phi3},
	"phimoe": {build: mixtral, defaults: Config{"num_key_value_heads": 8}},

	"deepseek_v2": {build: deepSeek, defaults: Config{"q_lora_rank": 1536, "n_shared_experts": 2}},
	"deepseek_v3": {
		build:    deepSeek,
		defaults: Config{"q_lora_rank": 1536, "n_shared_experts": 1, "first_k_dense_replace": 3},
	},

	"gpt2":        {build: gpt2},
	"bert":        {build: bert},
	"roberta":     {build: bert},
	"xlm-roberta": {build: bert},
}

// toClassPrefix turns a model_type into the start of its classes' names, in lower case: gemma3_text into gemma3.
var toClassPrefix = strings.NewReplacer("_text", "", "_", "", "-", "")

// findArchitecture returns the architecture of a model_type. A class whose name does not match the model_type is an
// error too, because that class has its own code, which may have other layers.
func findArchitecture(modelType, class string) (architecture, error) {
	arch, known := architectures[modelType]
	classMatches := class == "" || strings.HasPrefix(strings.ToLower(class), toClassPrefix.Replace(modelType))
	if known && classMatches {
		return arch, nil
	}

	given := fmt.Sprintf("model_type %.40q", modelType)
	if class != "" {
		given += fmt.Sprintf(" and class %.60q", class)
	}
	knownTypes := slices.Sorted(maps.Keys(architectures))
	return arch, fmt.Errorf("the architecture with %s is unknown: the known types are %s", given, strings.Join(knownTypes, ", "))
}

func llama(b *builder) {
	b.addAttention(b.configuredAttentionBias())
	b.addDenseMLP(b.blockCount(), "intermediate_size")
	b.addHead(noBias)
}

func llama4(b *builder) {
	b.addAttention(b.configuredAttentionBias())

	// The blocks with experts come at a fixed interval, unless moe_layers lists them.
	moeBlocks := b.blockCount() / cmp.Or(b.optionalSize("interleave_moe_layer_step"), 1)
	if b.config["moe_layers"] != nil {
		listed := b.numberSet("moe_layers")
		moeBlocks = b.countBlocks(func(i int) bool { return listed[i] })
	}

	b.addDenseMLP(b.blockCount()-moeBlocks, "intermediate_size_mlp")
	b.addExperts(moeBlocks, "num_local_experts", "intermediate_size")
	b.addGatedMLP(linear{name: "shared_", count: moeBlocks}, b.size("intermediate_size"))
	b.addHead(noBias)
}

func mixtral(b *builder) {
	b.addAttention(b.configuredAttentionBias())
	b.addExperts(b.blockCount(), "num_local_experts", "intermediate_size")
	b.addHead(b.flag("lm_head_bias"))
}

func qwen2(b *builder) {
	b.addAttention(attentionBias{qkv: true})
	b.addDenseMLP(b.blockCount(), "intermediate_size")
	b.addHead(noBias)
}

func qwen2MoE(b *builder) {
	b.addAttention(attentionBias{qkv: b.flag("qkv_bias")})
	moeBlocks := addQwenMLPs(b)
	b.addGatedMLP(linear{name: "shared_", count: moeBlocks}, b.size("shared_expert_intermediate_size"))
	b.add(linear{name: "shared_router", in: b.hiddenSize(), out: 1, count: moeBlocks})
	b.addHead(noBias)
}

func qwen3MoE(b *builder) {
	b.addAttention(b.configuredAttentionBias())
	addQwenMLPs(b)
	b.addHead(noBias)
}

// addQwenMLPs adds either a dense MLP or routed experts for each block, and returns how many blocks have experts.
func addQwenMLPs(b *builder) (moeBlocks int) {
	step := cmp.Or(b.optionalSize("decoder_sparse_step"), 1)
	denseOnly := b.numberSet("mlp_only_layers")
	moeBlocks = b.countBlocks(func(i int) bool { return (i+1)%step == 0 && !denseOnly[i] })

	countKey := "num_experts"
	if b.config["num_local_experts"] != nil { // transformers 5 saves the count under this key
		countKey = "num_local_experts"
	}

	b.addDenseMLP(b.blockCount()-moeBlocks, "intermediate_size")
	b.addExperts(moeBlocks, countKey, "moe_intermediate_size")
	return moeBlocks
}

func phi(b *builder) {
	b.addAttention(attentionBias{qkv: true, out: true})
	b.addUngatedMLP()
	b.addHead(withBias)
}

func phi3(b *builder) {
	b.addAttention(attentionBias{})
	b.addDenseMLP(b.blockCount(), "intermediate_size")
	b.addHead(noBias)
}

func deepSeek(b *builder) {
	b.addLatentAttention()

	leadingDenseBlocks := b.optionalSize("first_k_dense_replace")
	step := cmp.Or(b.optionalSize("moe_layer_freq"), 1)
	moeBlocks := b.countBlocks(func(i int) bool { return i >= leadingDenseBlocks && i%step == 0 })
	b.addDenseMLP(b.blockCount()-moeBlocks, "intermediate_size")
	b.addExperts(moeBlocks, "n_routed_experts", "moe_intermediate_size")

	// The shared experts run as one MLP with the sum of their widths.
	if sharedExperts := b.optionalSize("n_shared_experts"); sharedExperts > 0 {
		shared := linear{name: "shared_", count: moeBlocks, bias: b.flag("mlp_bias")}
		b.addGatedMLP(shared, sharedExperts*b.size("moe_intermediate_size"))
	}
	b.addHead(noBias)
}

func gpt2(b *builder) {
	// GPT-2 has its own keys for the main sizes, so copy them to the usual keys.
	hidden := b.size("n_embd")
	sizes := dimensions{
		blocks:       b.size("n_layer"),
		hidden:       hidden,
		heads:        b.size("n_head"),
		intermediate: cmp.Or(b.optionalSize("n_inner"), 4*hidden),
		vocabulary:   b.size("vocab_size"),
	}
	maps.Copy(b.config, sizes.config())

	b.addAttention(attentionBias{qkv: true, out: true})
	b.addUngatedMLP()
	for i := range b.layers {
		b.layers[i].conv1D = true
	}
	b.addHead(noBias) // the head is an ordinary Linear
}

func bert(b *builder) {
	b.addAttention(attentionBias{qkv: true, out: true})
	b.addUngatedMLP()
	if b.hasHead {
		b.add(linear{name: "transform", in: b.hiddenSize(), out: b.hiddenSize(), count: 1, bias: true})
	}
	b.addHead(withBias)
}
