package model

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// family says how to build the weights of one model_type. Its defaults are in defaults.json.
//
// To add a family, add a row to [families] and a case to oracle/configs.py, and run scripts/record-models.
type family struct {
	// prepare, if it is set, works out values that the family's configurations give in a way of their own.
	prepare func(*builder)
	// block adds the weights of one block.
	block sublayer
	// rest adds those outside the blocks. If it is nil, they are only a head without a bias.
	rest sublayer
	// renames turn the usual paths of [roleTable] into those of the family's checkpoints, which the exceptions of a
	// quantization_config name. Each applies to the result of those before it.
	renames []rename
	quirks  quirks
}

// rename replaces some whole words of a path.
type rename struct{ usual, own string }

// families maps each model_type that is known to its family.
var families = map[string]family{
	"bert":        bert("bert", rename{"head.dense", "cls.predictions.transform.dense"}),
	"roberta":     bert("roberta", rename{"head.dense", "lm_head.dense"}),
	"xlm-roberta": bert("roberta", rename{"head.dense", "lm_head.dense"}),
	"modernbert": {
		block:   all(fusedQKV(usualAttention), fusedGateUp(usualMLP)),
		rest:    maskedHead(isSet("classifier_bias"), isSet("decoder_bias")),
		renames: []rename{{"self_attn", "attn"}, {"qkv_proj", "Wqkv"}, {"o_proj", "Wo"}, {"gate_up_proj", "Wi"}, {"down_proj", "Wo"}},
	},

	"deepseek_v2":  deepSeek(latentAttention, nil),
	"deepseek_v3":  deepSeek(latentAttention, nil),
	"deepseek_v32": deepSeek(all(latentAttention, indexer), nil),

	"gemma":       llama,
	"gemma2":      llama,
	"gemma3_text": llama,
	"gemma4_text": {
		block:   all(gemma4Attention, gemma4MLP, gemma4Experts, gemma4PerLayerInput),
		rest:    gemma4Rest,
		renames: []rename{{"mlp.gate", "router.proj"}, {"mlp.experts.0", "experts"}, {"experts.gate_proj", "experts.gate_up_proj"}},
		quirks:  quirks{VLLM: routerWithFP32Output},
	},

	"glm4_moe":      deepSeek(attentionWith(isSet("attention_bias"), never), fp32Router),
	"glm4_moe_lite": deepSeek(latentAttention, nil).withPrepare(oneDenseBlock),
	"glm_moe_dsa":   deepSeek(all(latentAttention, when(hasOwnIndexer, indexer)), routerWithFP32Output),

	"gpt2": {
		prepare: gpt2MLPWidth,
		block:   edited(all(fusedQKV(biasedAttention), biasedUngatedMLP), transpose),
		renames: []rename{
			{"model.layers", "transformer.h"}, {"self_attn", "attn"},
			{"qkv_proj", "c_attn"}, {"o_proj", "c_proj"}, {"up_proj", "c_fc"}, {"down_proj", "c_proj"},
		},
	},
	"gpt_oss": {
		block:   all(usualAttention, edited(transposedExperts, addBias)),
		renames: []rename{{"mlp.gate", "mlp.router"}, {"0.gate_proj", "gate_up_proj"}, {"0.down_proj", "down_proj"}},
	},

	"granite":          llama,
	"granitemoe":       graniteMoE(usualAttention),
	"granitemoeshared": graniteMoE(usualAttention),
	"granitemoehybrid": graniteMoE(either(isAttentionEvery(0), usualAttention, graniteMamba)),

	"llama": llama,
	"llama4_text": {
		block: all(usualAttention, either(llama4HasExperts,
			all(transposedExperts, sharedExpert("intermediate_size")),
			gatedMLP("intermediate_size_mlp"))),
		renames: []rename{{"mlp.gate", "mlp.router"}, {"mlp", "feed_forward"}, {"shared_experts", "shared_expert"}},
		quirks:  quirks{Transformers: batchedExperts},
	},

	"minimax_m2": mixtral.withQuirks(quirks{VLLM: fp32Router}),

	"mistral":    llama,
	"ministral":  llama,
	"ministral3": llama,
	"mixtral":    mixtral,

	"nemotron_h": {
		prepare: countNemotronBlocks,
		block:   nemotronBlock,
		renames: []rename{{"model", "backbone"}, {"self_attn", "mixer"}, {"mlp", "mixer"}, {"linear_attn", "mixer"}},
		quirks:  quirks{VLLM: routerWithFP32Output, Transformers: fp32Router},
	},

	"olmo":  llama,
	"olmo2": llama,
	"olmo3": llama,
	"olmoe": {block: all(usualAttention, usualExperts)},

	"phi": {
		block:   all(biasedAttention, biasedUngatedMLP),
		rest:    head(always),
		renames: []rename{{"o_proj", "dense"}, {"up_proj", "fc1"}, {"down_proj", "fc2"}},
	},
	"phi3":   {block: all(fusedQKV(attentionWith(never, never)), fusedGateUp(usualMLP))},
	"phimoe": mixtral,

	"qwen2":             qwen2,
	"qwen2_vl":          qwen2,
	"qwen2_vl_text":     qwen2,
	"qwen2_5_vl":        qwen2,
	"qwen2_5_vl_text":   qwen2,
	"qwen2_moe":         qwenMoE(attentionWith(isSet("qkv_bias"), never), qwenSharedExpert),
	"qwen3":             llama,
	"qwen3_vl_text":     llama,
	"qwen3_moe":         qwenMoE(usualAttention),
	"qwen3_vl_moe_text": qwenMoE(usualAttention),
	"qwen3_next":        qwenMoE(qwenHybrid(fusedDeltaNet), qwenSharedExpert),
	"qwen3_5_text":      {block: all(qwenHybrid(deltaNet), usualMLP)},
	"qwen3_5_moe_text":  qwenMoE(qwenHybrid(deltaNet), qwenSharedExpert),

	"whisper": {
		block: edited(whisperBlock("encoder"), runOnFrames),
		rest:  whisperDecoder,
		renames: []rename{
			{"model.layers", "model.encoder.layers"}, {"o_proj", "out_proj"}, {"mlp.up_proj", "fc1"}, {"mlp.down_proj", "fc2"},
		},
	},
}

var (
	llama   = family{block: all(usualAttention, usualMLP)}
	qwen2   = family{block: all(attentionWith(always, never), usualMLP)}
	mixtral = family{
		block:   all(usualAttention, usualExperts),
		rest:    head(isSet("lm_head_bias")),
		renames: []rename{{"mlp", "block_sparse_moe"}, {"gate_proj", "w1"}, {"down_proj", "w2"}},
	}
)

func bert(root string, transform rename) family {
	return family{
		block: all(biasedAttention, biasedUngatedMLP),
		rest:  maskedHead(always, always),
		renames: []rename{
			transform, {"model.layers", root + ".encoder.layer"},
			{"self_attn.o_proj", "attention.output.dense"}, {"self_attn", "attention.self"},
			{"q_proj", "query"}, {"k_proj", "key"}, {"v_proj", "value"},
			{"mlp.up_proj", "intermediate.dense"}, {"mlp.down_proj", "output.dense"},
		},
	}
}

// deepSeek returns a family whose first blocks are dense, and whose others have routed and shared experts.
func deepSeek(attention sublayer, vllmQuirk func(*weight)) family {
	experts := all(routedExperts("n_routed_experts", "moe_intermediate_size"), deepSeekSharedExperts)
	return family{
		block:  all(attention, either(deepSeekHasExperts, experts, usualMLP)),
		quirks: quirks{VLLM: vllmQuirk, Transformers: fp32Router},
	}
}

func graniteMoE(mixer sublayer) family {
	return family{
		block: all(
			mixer,
			when(isPositive("num_local_experts"), usualExperts),
			when(isPositive("shared_intermediate_size"), fusedGateUp(sharedExpert("shared_intermediate_size"))),
		),
		renames: []rename{
			{"mlp.shared_experts", "shared_mlp"}, {"mlp.gate", "block_sparse_moe.router.layer"},
			{"mlp.experts.0", "block_sparse_moe"}, {"gate_proj", "input_linear"}, {"down_proj", "output_linear"},
			{"mixer", "mamba"}, {"linear_attn", "mamba"},
		},
	}
}

func qwenMoE(mixer sublayer, besideExperts ...sublayer) family {
	experts := all(routedExperts("num_experts", "moe_intermediate_size"), all(besideExperts...))
	return family{
		prepare: qwenExpertCount,
		block:   all(mixer, either(qwenHasExperts, experts, usualMLP)),
		renames: []rename{{"shared_experts", "shared_expert"}},
	}
}

func (f family) withPrepare(prepare func(*builder)) family {
	f.prepare = prepare
	return f
}

func (f family) withQuirks(q quirks) family {
	f.quirks = q
	return f
}

// toClassStem turns a model_type or a class in lower case into what its classes' names start with, such as gemma3.
var toClassStem = strings.NewReplacer("_text", "", "_", "", "-", "")

// classTask matches the end of a class's name, which says what the model is for.
var classTask = regexp.MustCompile(`(Text)?(For[A-Z]\w*|(LMHead)?Model)$`)

// findFamily returns the name of a model's family. That is its model_type, or else the family that its class belongs
// to. A known model_type with another's class is an error, because that class has its own code.
func findFamily(modelType, class string) (string, error) {
	names := slices.Sorted(maps.Keys(families))
	classStem := toClassStem.Replace(strings.ToLower(classTask.ReplaceAllString(class, "")))

	if _, known := families[modelType]; known {
		if class == "" || strings.HasPrefix(classStem, toClassStem.Replace(modelType)) {
			return modelType, nil
		}
	} else if i := slices.IndexFunc(names, func(name string) bool { return toClassStem.Replace(name) == classStem }); i >= 0 {
		return names[i], nil
	}

	given := fmt.Sprintf("model_type %.40q", modelType)
	if class != "" {
		given += fmt.Sprintf(" and class %.60q", class)
	}
	return "", fmt.Errorf("the architecture with %s is unknown: give the folder of its checkpoint instead, "+
		"or run its program under 'tune exec'. The known types are %s", given, strings.Join(names, ", "))
}

func head(bias condition) sublayer { return func(b *builder) { b.addHead(bias(b)) } }

// maskedHead returns the head of a masked language model, which has a square layer before it.
func maskedHead(transformBias, headBias condition) sublayer {
	return func(b *builder) {
		if b.hasHead {
			b.add("transform", b.hidden(), b.hidden(), transformBias(b))
		}
		b.addHead(headBias(b))
	}
}

func gpt2MLPWidth(b *builder) {
	b.set("intermediate_size", cmp.Or(b.optionalSize("n_inner"), 4*b.size("hidden_size")))
}

func transpose(_ *builder, w *weight) { w.transposed = true }
func addBias(_ *builder, w *weight)   { w.bias = true }
