package model

import (
	"slices"

	"github.com/gemmtune/gemmtune/gemm"
)

// hints are what the configuration of a checkpoint says, whatever its family. Each is zero if it does not say. An
// unknown model may use a key for something else, so no value is an error.
type hints struct {
	hidden, blocks, vocabulary, heads, kvHeads, expertsPerToken int

	hasExtraBlocks bool // the blocks past the last are for multi-token prediction
	isMultimodal   bool
	classHasHead   bool
	isUntied       bool // the head does not share the embedding's matrix
	elementType    gemm.Type
	quantization   quantization
}

func hintsOf(c Config) hints {
	language := c
	for _, key := range []string{"thinker_config", "text_config", "llm_config", "language_config"} {
		if nested, found := language[key].(map[string]any); found {
			language = nested
		}
	}

	h := hints{
		hidden:     language.firstSize("hidden_size", "d_model", "n_embd", "dim"),
		blocks:     language.firstSize("num_hidden_layers"),
		vocabulary: language.firstSize("vocab_size"),
		heads:      language.firstSize("num_attention_heads", "n_head", "n_heads"),
		kvHeads:    language.firstSize("num_key_value_heads", "num_kv_heads", "n_kv_heads", "multi_query_group_num"),
		expertsPerToken: language.firstSize("num_experts_per_tok", "num_experts_per_token", "experts_per_token",
			"top_k_experts", "moe_k", "moe_top_k", "moe_topk", "num_activated_experts"),

		hasExtraBlocks: language.firstSize("num_nextn_predict_layers") > 0,
		isMultimodal:   c["text_config"] != nil || c["vision_config"] != nil || c["thinker_config"] != nil,
		classHasHead:   classWithHead.MatchString(c.class()),
		isUntied:       language["tie_word_embeddings"] == false && c["tie_word_embeddings"] != true,
	}
	if language["multi_query"] == true && language["new_decoder_architecture"] != true {
		h.kvHeads = 1
	}
	h.elementType, _ = namedType(c, language)
	if q, err := parseQuantization(c.quantizationConfig()); err == nil {
		h.quantization = q
	}
	return h
}

// firstSize returns the first size that some keys give, or zero. A list of one size for each block counts if they agree.
func (c Config) firstSize(keys ...string) int {
	var lenient settings
	for _, key := range keys {
		list, isList := c[key].([]any)
		if !isList {
			list = []any{c[key]}
		}

		var sizes []int
		for _, value := range list {
			sizes = append(sizes, lenient.wholeNumber(key, value))
		}
		if sizes = slices.Compact(sizes); len(sizes) == 1 && sizes[0] > 0 {
			return sizes[0]
		}
	}
	return 0
}
