"""Small configurations for the oracle. Their sizes all differ, so that a mix-up of two shows."""

from typing import Any

Config = dict[str, Any]

DENSE: Config = {
    "num_hidden_layers": 2,
    "hidden_size": 64,
    "num_attention_heads": 8,
    "intermediate_size": 112,
    "vocab_size": 1000,
    "pad_token_id": 0,
}
GQA: Config = DENSE | {"num_key_value_heads": 2}
WIDE_HEADS: Config = GQA | {"head_dim": 24}
EXPERTS: Config = {"num_experts_per_tok": 2, "moe_intermediate_size": 40}
QWEN_EXPERTS: Config = EXPERTS | {"num_experts": 4, "shared_expert_intermediate_size": 56}
DEEPSEEK_EXPERTS: Config = EXPERTS | {
    "num_hidden_layers": 4,
    "n_routed_experts": 4,
    "n_group": 1,
    "topk_group": 1,
}
LATENT: Config = DENSE | {
    "num_key_value_heads": 8,
    "q_lora_rank": 48,
    "kv_lora_rank": 24,
    "qk_nope_head_dim": 12,
    "qk_rope_head_dim": 4,
    "v_head_dim": 10,
}
INDEXER: Config = {"index_n_heads": 6, "index_head_dim": 20}
DELTA_NET: Config = WIDE_HEADS | {
    "num_hidden_layers": 4,
    "linear_num_key_heads": 2,
    "linear_key_head_dim": 12,
    "linear_num_value_heads": 6,
    "linear_value_head_dim": 20,
}
NEMOTRON: Config = WIDE_HEADS | {
    "mamba_num_heads": 12,
    "mamba_head_dim": 8,
    "n_groups": 2,
    "ssm_state_size": 10,
}
GRANITE_HYBRID: Config = GQA | {
    "layer_types": ["mamba", "attention"],
    "mamba_n_heads": 4,
    "mamba_d_state": 10,
    "shared_intermediate_size": 56,
}
GEMMA4: Config = WIDE_HEADS | {"num_hidden_layers": 7, "global_head_dim": 32}
ENCODER_DECODER: Config = {
    "d_model": 64,
    "vocab_size": 1000,
    "pad_token_id": 0,
    "encoder_layers": 2,
    "encoder_attention_heads": 8,
    "encoder_ffn_dim": 112,
    "decoder_layers": 3,
    "decoder_attention_heads": 4,
    "decoder_ffn_dim": 80,
}
MROPE: Config = {"rope_parameters": {"rope_type": "default", "mrope_section": [2, 1, 1]}}


def nested(text_config: Config, **others: Any) -> Config:
    """Returns the configuration of a multimodal model. Only its language model is run."""
    return {"text_config": text_config, **others}


ONE_BLOCK_TOWER: Config = {"vision_config": {"depth": 1}}

# A case's name is a class of transformers, and then perhaps a word for the variant.
# These are the cases of the families that gemmtune knows.
KNOWN: dict[str, Config] = {
    "BertForMaskedLM": DENSE,
    "DeepseekV2ForCausalLM": LATENT | DEEPSEEK_EXPERTS | {"q_lora_rank": None, "mlp_bias": True},
    "DeepseekV3ForCausalLM": LATENT | DEEPSEEK_EXPERTS | {"attention_bias": True},
    "DeepseekV32ForCausalLM": LATENT | DEEPSEEK_EXPERTS | INDEXER,
    "GemmaForCausalLM": GQA,
    "Gemma2ForCausalLM": GQA,
    "Gemma3ForCausalLM": GQA,
    "Gemma4ForCausalLM edge": GEMMA4
    | {
        "num_hidden_layers": 8,
        "num_kv_shared_layers": 2,
        "use_double_wide_mlp": True,
        "hidden_size_per_layer_input": 20,
    },
    "Gemma4ForConditionalGeneration experts": nested(
        GEMMA4
        | {
            "hidden_size_per_layer_input": 0,
            "attention_k_eq_v": True,
            "num_global_key_value_heads": 1,
            "enable_moe_block": True,
            "num_experts": 4,
            "top_k_experts": 2,
            "moe_intermediate_size": 40,
        }
    ),
    "Glm4MoeForCausalLM": WIDE_HEADS | DEEPSEEK_EXPERTS | {"attention_bias": True},
    "Glm4MoeLiteForCausalLM": LATENT | DEEPSEEK_EXPERTS,
    "GlmMoeDsaForCausalLM": LATENT | DEEPSEEK_EXPERTS | INDEXER | {"index_topk_freq": 2},
    "GlmMoeDsaForCausalLM pattern": LATENT
    | DEEPSEEK_EXPERTS
    | INDEXER
    | {"index_topk_pattern": "FSSF", "mlp_layer_types": ["dense", "sparse", "dense", "sparse"]},
    "GPT2LMHeadModel": {"n_layer": 2, "n_embd": 64, "n_head": 8, "vocab_size": 1000},
    "GptOssForCausalLM": GQA | {"num_local_experts": 6},
    "GraniteForCausalLM": GQA | {"mlp_bias": True},
    "GraniteMoeForCausalLM": GQA | {"num_local_experts": 4},
    "GraniteMoeSharedForCausalLM": GQA | {"num_local_experts": 4, "shared_intermediate_size": 56},
    "GraniteMoeHybridForCausalLM": GRANITE_HYBRID | {"num_local_experts": 4},
    "GraniteMoeHybridForCausalLM dense": GRANITE_HYBRID
    | {"num_local_experts": 0, "num_experts_per_tok": 0, "mamba_proj_bias": True},
    "LlamaForCausalLM": WIDE_HEADS | {"attention_bias": True, "mlp_bias": True},
    "Llama4ForCausalLM": GQA
    | {"num_local_experts": 4, "intermediate_size_mlp": 56, "interleave_moe_layer_step": 2},
    "LlavaForConditionalGeneration": nested(
        {"num_hidden_layers": 2},
        vision_config={"num_hidden_layers": 1},
    ),
    "MiniMaxM2ForCausalLM": GQA | {"num_local_experts": 10},
    "MinistralForCausalLM": WIDE_HEADS,
    "Ministral3ForCausalLM": GQA,
    "MistralForCausalLM": DENSE,
    "MixtralForCausalLM": GQA | {"num_local_experts": 4},
    "MixtralForCausalLM alias": GQA | {"num_experts": 6},
    "MixtralForCausalLM defaults": DENSE,
    "ModernBertForMaskedLM": DENSE,
    "ModernBertModel": DENSE | {"attention_bias": True, "mlp_bias": True},
    "NemotronHForCausalLM": NEMOTRON | {"hybrid_override_pattern": "M-*M", "mlp_bias": True},
    "NemotronHForCausalLM experts": NEMOTRON
    | DEEPSEEK_EXPERTS
    | {
        "hybrid_override_pattern": "ME*E",
        "moe_shared_expert_intermediate_size": 56,
        "moe_latent_size": 32,
        "use_bias": True,
    },
    "OlmoForCausalLM": GQA,
    "Olmo2ForCausalLM": GQA,
    "Olmo3ForCausalLM": GQA,
    "OlmoeForCausalLM": GQA | {"num_experts": 10},
    "PhiForCausalLM": GQA,
    "Phi3ForCausalLM": GQA,
    "PhimoeForCausalLM": GQA
    | {"num_local_experts": 4, "attention_bias": True, "lm_head_bias": True},
    "Qwen2ForCausalLM": GQA,
    "Qwen2MoeForCausalLM": GQA | QWEN_EXPERTS | {"decoder_sparse_step": 2},
    "Qwen2VLForConditionalGeneration": DENSE | MROPE | ONE_BLOCK_TOWER,
    "Qwen2VLForConditionalGeneration nested": nested(DENSE | MROPE, **ONE_BLOCK_TOWER),
    "Qwen2_5_VLForConditionalGeneration": DENSE | MROPE | ONE_BLOCK_TOWER,
    "Qwen2_5_VLForConditionalGeneration nested": nested(DENSE | MROPE, **ONE_BLOCK_TOWER),
    "Qwen3ForCausalLM": GQA,
    "Qwen3MoeForCausalLM": WIDE_HEADS | QWEN_EXPERTS | {"mlp_only_layers": [0]},
    "Qwen3NextForCausalLM": DELTA_NET | QWEN_EXPERTS,
    "Qwen3VLForConditionalGeneration": nested(GQA, **ONE_BLOCK_TOWER),
    "Qwen3VLMoeForConditionalGeneration": nested(WIDE_HEADS | QWEN_EXPERTS, **ONE_BLOCK_TOWER),
    "Qwen3_5ForCausalLM": DELTA_NET | {"full_attention_interval": 2},
    "Qwen3_5MoeForConditionalGeneration": nested(DELTA_NET | QWEN_EXPERTS, **ONE_BLOCK_TOWER),
    "RobertaForMaskedLM": DENSE,
    "WhisperForConditionalGeneration": ENCODER_DECODER | {"max_source_positions": 30},
    "XLMRobertaModel": DENSE,
}

# These have no family, so only their checkpoints can be read.
UNKNOWN: dict[str, Config] = {
    "BartModel": ENCODER_DECODER,
    "BloomForCausalLM": {"n_layer": 2, "hidden_size": 64, "n_head": 8, "vocab_size": 1000},
    "CohereForCausalLM": GQA,
    "DistilBertForMaskedLM": {"n_layers": 2, "dim": 64, "n_heads": 8, "hidden_dim": 112},
    "Ernie4_5_MoeForCausalLM": GQA
    | {"moe_num_experts": 4, "moe_k": 2, "moe_intermediate_size": 40},
    "Exaone4ForCausalLM": WIDE_HEADS,
    "GPTBigCodeForCausalLM": {"n_layer": 2, "n_embd": 64, "n_head": 8, "vocab_size": 1000},
    "GPTJForCausalLM": {"n_layer": 2, "n_embd": 64, "n_head": 8, "rotary_dim": 4},
    "GPTNeoXForCausalLM": DENSE,
    "Lfm2MoeForCausalLM": GQA
    | QWEN_EXPERTS
    | {"layer_types": ["conv", "full_attention"], "num_dense_layers": 1},
    "OpenAIGPTLMHeadModel": {"n_layer": 2, "n_embd": 64, "n_head": 8, "vocab_size": 1000},
    "OPTForCausalLM": DENSE | {"ffn_dim": 112, "word_embed_proj_dim": 48},
    "Starcoder2ForCausalLM": GQA,
    "T5ForConditionalGeneration": {"num_layers": 2, "d_model": 64, "d_ff": 112, "d_kv": 12},
}
