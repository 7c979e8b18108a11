package model

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/workload"
)

// small is the start of a configuration. A test appends more keys, which override these, and the closing brace.
const small = `{"num_hidden_layers": 4, "hidden_size": 64, "num_attention_heads": 8, "num_key_value_heads": 2,
	"intermediate_size": 100, "vocab_size": 999, "num_experts_per_tok": 2, "moe_intermediate_size": 20, `

const (
	smallMixtral  = small + `"model_type": "mixtral", "num_local_experts": 4}`
	smallDeepSeek = small + `"model_type": "deepseek_v3", "n_routed_experts": 16, "n_shared_experts": 2, "first_k_dense_replace": 1,
		"kv_lora_rank": 12, "qk_nope_head_dim": 6, "qk_rope_head_dim": 4, "v_head_dim": 5, `
	smallGPT2 = `{"model_type": "gpt2", "n_layer": 4, "n_embd": 64, "n_head": 8, "n_inner": null, "vocab_size": 999}`
)

var fiveTokens = []TokenRange{{5, 5}}

func itemsOf(t *testing.T, text string, options Options) ([]workload.Item, error) {
	t.Helper()
	items, _, err := configOf(t, text).Items(options)
	return items, err
}

// summary formats each item as "layer MxNxK ×count", with a + after the sizes if the shape has a bias.
func summary(items []workload.Item) string {
	var all []string
	for _, it := range items {
		nameParts := strings.Split(it.Name, "-")
		layer := nameParts[len(nameParts)-2]
		bias := ""
		if it.Shape.Epilogue == gemm.Bias {
			bias = "+"
		}
		all = append(all, fmt.Sprintf("%s %dx%dx%d%s ×%d", layer, it.Shape.M, it.Shape.N, it.Shape.K, bias, it.Count))
	}
	return strings.Join(all, ", ")
}

func TestEachArchitectureGivesItsLayers(t *testing.T) {
	const (
		attention = "qkv 5x96x64 ×4, out 5x64x64 ×4, "
		mlp       = "gate_up 5x200x64 ×4, down 5x64x100 ×4, "
		head      = "head 5x999x64 ×1"
		biased    = "qkv 5x96x64+ ×4, out 5x64x64+ ×4, up 5x100x64+ ×4, down 5x64x100+ ×4"
	)
	for _, c := range []struct {
		config string
		tp     int
		want   string
	}{
		{small + `"model_type": "llama"}`, 1, attention + mlp + head},
		{small + `"model_type": "phi3"}`, 1, attention + mlp + head},
		{small + `"model_type": "mistral", "num_key_value_heads": null}`, 1, "qkv 5x192x64 ×4, out 5x64x64 ×4, " + mlp + head},
		{small + `"model_type": "qwen2"}`, 1, "qkv 5x96x64+ ×4, out 5x64x64 ×4, " + mlp + head},
		{small + `"model_type": "qwen3", "head_dim": 10}`, 1, "qkv 5x120x64 ×4, out 5x64x80 ×4, " + mlp + head},
		{small + `"model_type": "gemma2"}`, 1, "qkv 5x3072x64 ×4, out 5x64x2048 ×4, " + mlp + head},
		{small + `"model_type": "phi"}`, 1, biased + ", head 5x999x64+ ×1"},
		{small + `"model_type": "bert", "architectures": ["BertModel"]}`, 1, biased},
		{small + `"model_type": "bert", "architectures": ["BertForMaskedLM"]}`, 1, biased + ", transform 5x64x64+ ×1, head 5x999x64+ ×1"},
		{smallGPT2, 1, "qkv 5x192x64+ ×4, out 5x64x64+ ×4, up 5x256x64+ ×4, down 5x64x256+ ×4, " + head},
		{smallMixtral, 1, attention + "router 5x4x64 ×4, expert_gate_up 3x200x64 ×16, expert_down 3x64x100 ×16, " + head},
		{
			small + `"model_type": "qwen2_moe", "num_experts": 5, "shared_expert_intermediate_size": 30, "decoder_sparse_step": 2, "mlp_only_layers": [1]}`, 1,
			"qkv 5x96x64+ ×4, out 5x64x64 ×4, gate_up 5x200x64 ×3, down 5x64x100 ×3, router 5x5x64 ×1, expert_gate_up 2x40x64 ×5, expert_down 2x64x20 ×5, " +
				"shared_gate_up 5x60x64 ×1, shared_down 5x64x30 ×1, shared_router 5x1x64 ×1, " + head,
		},
		{
			small + `"model_type": "qwen3_moe", "num_local_experts": 5}`, 1,
			attention + "router 5x5x64 ×4, expert_gate_up 2x40x64 ×20, expert_down 2x64x20 ×20, " + head,
		},
		{
			small + `"model_type": "llama4_text", "head_dim": 8, "num_local_experts": 5, "intermediate_size_mlp": 30, "interleave_moe_layer_step": 4}`, 1,
			attention + "gate_up 5x60x64 ×3, down 5x64x30 ×3, router 5x5x64 ×1, expert_gate_up 2x200x64 ×5, expert_down 2x64x100 ×5, " +
				"shared_gate_up 5x200x64 ×1, shared_down 5x64x100 ×1, " + head,
		},
		{
			smallDeepSeek + `"q_lora_rank": 24}`, 2,
			"q_a 5x24x64 ×4, q_b 5x40x24 ×4, kv_a 5x16x64 ×4, kv_b 5x44x12 ×4, out 5x64x20 ×4, gate_up 5x100x64 ×1, down 5x64x50 ×1, router 5x16x64 ×3, " +
				"expert_gate_up 1x20x64 ×30, expert_down 1x64x10 ×30, shared_gate_up 5x40x64 ×3, shared_down 5x64x20 ×3, head 5x500x64 ×1",
		},
		{
			smallDeepSeek + `"q_lora_rank": null, "first_k_dense_replace": 4}`, 1,
			"q 5x80x64 ×4, kv_a 5x16x64 ×4, kv_b 5x88x12 ×4, out 5x64x40 ×4, " + mlp + head,
		},
		// Each of four GPUs gets a copy of one of the two key heads, and the row-parallel layers lose their bias.
		{small + `"model_type": "phi"}`, 4, "qkv 5x32x64+ ×4, out 5x64x16 ×4, up 5x25x64+ ×4, down 5x64x25 ×4, head 5x250x64+ ×1"},
		{
			`{"model_type": "gemma3", "text_config": {"hidden_size": 64, "intermediate_size": 100, "num_hidden_layers": 4}}`, 1,
			"qkv 5x4096x64 ×4, out 5x64x2048 ×4, " + mlp + "head 5x262208x64 ×1",
		},
	} {
		items, err := itemsOf(t, c.config, Options{Tokens: fiveTokens, TensorParallel: []int{c.tp}})
		if got := summary(items); err != nil || got != c.want {
			t.Errorf("%s gave %v\n got %s\nwant %s", c.config, err, got, c.want)
		}
	}
}

func TestGradientsFollowTheLayoutOfTheWeights(t *testing.T) {
	items, err := itemsOf(t, smallGPT2, Options{Tokens: fiveTokens, Training: true, Type: gemm.F16})
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, it := range slices.Concat(items[:3], items[len(items)-3:]) {
		got = append(got, fmt.Sprint(it.Group, " ", it.Name, " ", it.Shape))
	}
	if diff := cmp.Diff([]string{
		"gpt2-t5 gpt2-qkv-t5 5x192x64:f16:nn:epilogue=bias",
		"gpt2-t5 gpt2-qkv-dgrad-t5 5x64x192:f16:nt",
		"gpt2-t5 gpt2-qkv-wgrad-t5 64x192x5:f16:tn",
		"gpt2-t5 gpt2-head-t5 5x999x64:f16:nt",
		"gpt2-t5 gpt2-head-dgrad-t5 5x64x999:f16:nn",
		"gpt2-t5 gpt2-head-wgrad-t5 999x64x5:f16:tn",
	}, got); diff != "" {
		t.Error(diff)
	}
}

func TestTheTypeComesFromTheConfiguration(t *testing.T) {
	for config, want := range map[string]gemm.Type{
		smallGPT2: gemm.BF16,
		small + `"model_type": "llama", "dtype": null}`:                             gemm.BF16,
		`{"dtype": {}, "text_config": {"model_type": "llama", "dtype": "float16"}}`: gemm.F16,
		small + `"model_type": "llama", "torch_dtype": "float16"}`:                  gemm.F16,
		`{"dtype": "float32", "text_config": {"model_type": "llama"}}`:              gemm.F32,
		`{"text_config": {"model_type": "llama", "torch_dtype": "torch.float16"}}`:  gemm.F16,
	} {
		if items, err := itemsOf(t, config, Options{Tokens: fiveTokens}); err != nil || items[0].Shape.Type != want {
			t.Errorf("%s gave %v, %v", config, items, err)
		}
	}
}

func TestAnUnknownTypeIsAnErrorUnlessATypeIsGiven(t *testing.T) {
	for _, dtype := range []string{`"float8_e4m3fn"`, `"auto"`, `16`, `true`, `["float16"]`, `{"": "float16"}`} {
		for _, config := range []string{
			small + `"model_type": "llama", "dtype": ` + dtype + `}`,
			small + `"model_type": "llama", "torch_dtype": ` + dtype + `}`,
			`{"text_config": {"model_type": "llama", "dtype": ` + dtype + `}}`,
		} {
			_, err := itemsOf(t, config, Options{Tokens: fiveTokens})
			if err == nil || !strings.HasPrefix(err.Error(), "dtype: ") {
				t.Errorf("%s gave %v, want an error about its dtype", config, err)
			}

			items, err := itemsOf(t, config, Options{Tokens: fiveTokens, Type: gemm.F16})
			if err != nil || items[0].Shape.Type != gemm.F16 {
				t.Errorf("%s with the type F16 gave %v, %v", config, items, err)
			}
		}
	}
}

func TestARangeLendsToEveryNumberOfTokensInIt(t *testing.T) {
	const first, last = 37, 300
	// With one expert, that expert gets all of the tokens: the most uneven routing.
	oneExpert := small + `"model_type": "mixtral", "num_local_experts": 1, "num_experts_per_tok": 1}`
	for config, actual := range map[string]string{smallGPT2: smallGPT2, smallMixtral: oneExpert} {
		tuned, _ := itemsOf(t, config, Options{Tokens: []TokenRange{{first, last}}, Training: true})
		for tokens := first; tokens <= last; tokens++ {
			items, err := itemsOf(t, actual, Options{Tokens: []TokenRange{{tokens, tokens}}, Training: true})
			if err != nil {
				t.Fatal(err)
			}
			isRouter := func(it workload.Item) bool { return strings.Contains(it.Name, "router") }
			expectLender(t, tuned, slices.DeleteFunc(items, isRouter))
		}
	}
}

func TestARangeOfTokensGivesOneSizePerBucket(t *testing.T) {
	spans, err := ParseTokens("7, 1,20..100,64")
	if got, want := tokenCounts(spans), []int{1, 7, 24, 32, 48, 64, 96, 128}; err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
	for _, list := range []string{"", "0", "1,", "8..4", "1..", "1-8", "1...8", "4k", "99999999", "1..99999999999999999999"} {
		if _, err := ParseTokens(list); err == nil {
			t.Errorf("%q is accepted", list)
		}
	}
}

func TestAMistakeIsNamedWithItsKey(t *testing.T) {
	for config, says := range map[string]string{
		small + `"model_type": "mamba"}`:                                       `model_type "mamba" is unknown`,
		small + `"architectures": ["LlamaProForCausalLM"]}`:                    `model_type "" and class "LlamaProForCausalLM" is unknown`,
		small + `"model_type": "llama", "architectures": ["EagleNet"]}`:        `class "EagleNet" is unknown`,
		`{"model_type": "llava", "text_config": {"model_type": "opt"}}`:        `model_type "opt" is unknown`,
		small + `"model_type": "bert", "add_cross_attention": true}`:           "add_cross_attention is not supported",
		`{"model_type": "llama"}`:                                              "hidden_size is missing",
		small + `"model_type": "llama", "head_dim": "8"}`:                      `head_dim is "8", which is not a whole number`,
		small + `"model_type": "llama", "vocab_size": 1e9}`:                    "vocab_size is 1000000000, which is not a whole number from 0 to 16777216",
		small + `"model_type": "llama", "mlp_bias": 1}`:                        "mlp_bias is 1, which is neither true nor false",
		small + `"model_type": "llama", "hidden_size": 60}`:                    "hidden_size is 60, which 8 heads cannot share",
		small + `"model_type": "llama", "num_key_value_heads": 3}`:             "not a multiple of num_key_value_heads",
		small + `"model_type": "llama", "intermediate_size": 99}`:              "gate_up is 99, which 2 GPUs cannot share",
		small + `"model_type": "llama", "dtype": "float64"}`:                   `dtype: type "float64"`,
		small + `"model_type": "llama", "num_hidden_layers": 4097}`:            "num_hidden_layers is 4097, which is over the limit of 4096",
		small + `"model_type": "nemotron_h"}`:                                  "hybrid_override_pattern is missing",
		small + `"model_type": "nemotron_h", "hybrid_override_pattern": "M?"}`: `has "?" for block 1, which is none of M, *, -, E`,
		small + `"model_type": "qwen3_next", "layer_types": ["mamba"]}`:        "layer_types has no entry for block 1",
		small + `"model_type": "mixtral", "num_local_experts": 1}`:             "num_local_experts is only 1",
	} {
		if _, err := itemsOf(t, config, Options{Tokens: fiveTokens, TensorParallel: []int{2}}); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("%s gave %v, want %q", config, err, says)
		}
	}
}

// A model's published size checks all of a preset's dimensions at once.
func TestPresetsHaveTheirModelsWeights(t *testing.T) {
	billions := map[string]string{
		"llama-3.1-8b": "8.03", "llama-3.1-70b": "70.55", "mistral-7b": "7.24", "qwen2.5-7b": "7.62", "qwen3-32b": "32.76", "gpt2": "0.12",
		"qwen3-8b": "8.19", "qwen3-30b-a3b": "30.53",
	}
	for _, name := range Presets() {
		items, _, err := Preset(name, Options{Tokens: fiveTokens, Framework: Transformers})
		if err != nil {
			t.Fatal(err)
		}
		if _, isFP8 := strings.CutSuffix(name, "-fp8"); isFP8 != (items[0].Shape.Type == gemm.E4M3) {
			t.Errorf("the first GEMM of %s is %v", name, items[0].Shape)
		}
		if name != "gpt2" { // count the embedding, which has the head's size; GPT-2 shares one matrix between the two
			items = append(items, items[len(items)-1])
		}
		weights := 0
		for _, it := range items {
			weights += it.Shape.N * it.Shape.K * it.Count * max(it.Shape.Groups, 1)
		}
		if got := fmt.Sprintf("%.2f", float64(weights)/1e9); got != billions[strings.TrimSuffix(name, "-fp8")] {
			t.Errorf("%s has %s billion weights", name, got)
		}
	}
}
