package model

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/lookup"
	"github.com/gemmtune/gemmtune/internal/workload"
)

func configOf(t testing.TB, text string) (config Config) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &config); err != nil {
		t.Fatal(err)
	}
	return config
}

// layersOf returns the shapes of the layers that have some roles, as "role key", and then the notes.
func layersOf(t *testing.T, model source, options Options, roles ...string) (layers, notes string) {
	t.Helper()
	options.Tokens = fiveTokens
	items, noteList, err := model.Items(options)
	if err != nil {
		t.Fatal(err)
	}

	var all []string
	for _, item := range items {
		if words := strings.Split(item.Name, "-"); slices.Contains(roles, words[len(words)-2]) {
			all = append(all, words[len(words)-2]+" "+item.Shape.String())
		}
	}
	return strings.Join(all, ", "), strings.Join(noteList, "\n")
}

// expectLayers checks the layers whose roles appear in want, which has the form that layersOf returns.
func expectLayers(t *testing.T, model source, options Options, want string, absentRoles ...string) (notes string) {
	t.Helper()
	got, notes := layersOf(t, model, options, append(strings.Fields(want), absentRoles...)...)
	if got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
	return notes
}

func TestVLLMFusesPadsAndDivides(t *testing.T) {
	known := knownModels(t)
	for _, c := range []struct {
		model string
		tp    int
		want  string
	}{
		// The vocabulary of 1000 is padded to 1024. Only the first GPU adds the bias of a row-parallel layer.
		{"LlamaForCausalLM", 2, "qkv 5x144x64:bf16:nt:epilogue=bias, out 5x64x96:bf16:nt, out 5x64x96:bf16:nt:epilogue=bias, " +
			"gate_up 5x112x64:bf16:nt:epilogue=bias, head 5x512x64:bf16:nt"},
		{"GPT2LMHeadModel", 1, "qkv 5x192x64:bf16:nt:epilogue=bias"},
		{"DeepseekV32ForCausalLM", 2, "qkv_a 5x76x64:bf16:nt, q_b 5x64x48:bf16:nt, index_q 5x120x48:bf16:nt, " +
			"index_k_weights 5x26x64:bf16:nt, router 5x4x64:bf16:nt, expert_gate_up 10x40x64:bf16:nt:groups=4, " +
			"shared_gate_up 5x40x64:bf16:nt"},
		{"Glm4MoeForCausalLM", 1, "router 5x4x64:f32:nt"},
		{"GptOssForCausalLM", 1, "expert_gate_up 20x224x64:bf16:nt:groups=6:epilogue=bias"},
		// A global block has one head of keys, which each GPU computes twice: 4·32 + 32 + 32.
		{"Gemma4ForConditionalGeneration experts", 2, "qkv 5x144x64:bf16:nt, qkv 5x192x64:bf16:nt, router 5x4x64:bf16:nt:out=f32"},
		{"Qwen3_5ForCausalLM", 2, "qkv 5x240x64:bf16:nt, mixer_qkvz 5x144x64:bf16:nt, mixer_ba 5x6x64:bf16:nt"},
		// Each GPU has two of the four heads, and a copy of the one group: 2·(32 + 32 + 1) + 10 + 10.
		{"GraniteMoeHybridForCausalLM", 2, "mixer_in 5x150x64:bf16:nt, mixer_out 5x64x64:bf16:nt"},
		{"WhisperForConditionalGeneration", 1, "qkv 30x192x64:bf16:nt:epilogue=bias, qkv 5x192x64:bf16:nt:epilogue=bias, " +
			"cross_q 5x64x64:bf16:nt:epilogue=bias, cross_kv 30x128x64:bf16:nt:epilogue=bias"},
	} {
		t.Run(c.model, func(t *testing.T) {
			expectLayers(t, known[c.model].Config, Options{Framework: VLLM, TensorParallel: []int{c.tp}}, c.want)
		})
	}
}

func TestOnlyVLLMNarrowsAnFP32Model(t *testing.T) {
	config := configOf(t, small+`"model_type": "llama", "dtype": "float32"}`)
	expectLayers(t, config, Options{Framework: VLLM}, "out 5x64x64:bf16:nt")
	expectLayers(t, config, Options{Framework: VLLM, Type: gemm.F32}, "out 5x64x64:f32:nt")
	expectLayers(t, config, Options{Framework: Transformers}, "out 5x64x64:f32:nt")
}

func TestExpertParallelismDealsOutTheExperts(t *testing.T) {
	config := configOf(t, smallMixtral)
	for _, c := range []struct {
		framework Framework
		tp, ep    int
		want      string
	}{
		{VLLM, 2, 2, "out 5x64x32:bf16:nt, expert_down 5x64x100:bf16:nt:groups=2"},
		{VLLM, 1, 4, "out 5x64x64:bf16:nt, expert_down 3x64x100:bf16:nt:groups=1"},
		{VLLM, 4, 2, "out 5x64x16:bf16:nt, expert_down 5x64x50:bf16:nt:groups=2"},
		{Transformers, 2, 2, "expert_down 10x64x100:bf16:nt:groups=2"},
		{"", 2, 2, "expert_down 3x64x100:bf16:nt"},
	} {
		expectLayers(t, config, Options{Framework: c.framework, TensorParallel: []int{c.tp}, ExpertParallel: c.ep}, c.want)
	}

	sixExperts := small + `"model_type": "mixtral", "num_local_experts": 6}`
	for ep, says := range map[int]string{4: "6 experts, which 4 GPUs cannot share", 3: "--tp 2 and --ep 3 must be a multiple"} {
		_, err := itemsOf(t, sixExperts, Options{Tokens: fiveTokens, TensorParallel: []int{2}, ExpertParallel: ep})
		if err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("--ep %d gave %v, want %q", ep, err, says)
		}
	}
}

func TestGroupedExpertsHaveGroupedGradients(t *testing.T) {
	counts := countsOf(t, configOf(t, smallMixtral), Options{Tokens: fiveTokens, Framework: Transformers, Training: true})
	for _, key := range []string{"10x200x64:bf16:nt:groups=4", "10x64x200:bf16:nn:groups=4", "200x64x10:bf16:tn:groups=4"} {
		if counts[key] != 4 {
			t.Errorf("%s has the count %d, want 4", key, counts[key])
		}
	}
}

// expectLender fails unless some tuned item may serve each of the others.
func expectLender(t *testing.T, tuned, others []workload.Item) {
	t.Helper()
	for _, item := range others {
		lends := func(lender workload.Item) bool { return lookup.Lends(lender.Shape.Canonical(), item.Shape.Canonical()) }
		if !slices.ContainsFunc(tuned, lends) {
			t.Fatalf("nothing lends to %s, %v", item.Name, item.Shape)
		}
	}
}

func TestARangeLendsToTheGroupedGEMMsOfEveryNumberOfTokensInIt(t *testing.T) {
	const config = small + `"model_type": "mixtral", "num_local_experts": 12, "num_experts_per_tok": 6}`
	for _, ep := range []int{1, 4} {
		options := Options{Tokens: []TokenRange{{3, 400}}, Framework: VLLM, ExpertParallel: ep}
		tuned, _ := itemsOf(t, config, options)
		for tokens := 3; tokens <= 400; tokens++ {
			options.Tokens = []TokenRange{{tokens, tokens}}
			items, err := itemsOf(t, config, options)
			if err != nil {
				t.Fatal(err)
			}
			expectLender(t, tuned, items)
		}
	}
}

func TestAnUnknownTypeTakesTheFamilyOfItsClass(t *testing.T) {
	for class, want := range map[string]string{
		"DeepseekV3ForCausalLM":  "deepseek_v3",
		"DeepseekV32ForCausalLM": "deepseek_v32",
		"Qwen3_5MoeTextModel":    "qwen3_5_moe_text",
		"GPT2LMHeadModel":        "gpt2",
		"XLMRobertaModel":        "xlm-roberta",
		"Qwen3OmniForCausalLM":   "",
		"":                       "",
	} {
		got, err := findFamily("novel", class)
		if got != want || want == "" && !strings.Contains(err.Error(), "folder of its checkpoint instead, or run its program under 'tune exec'") {
			t.Errorf("%q gave %q and %v, want %q", class, got, err, want)
		}
	}
}

func TestTheFlagIsSuggestedOnlyForExpertsAndQuantization(t *testing.T) {
	for config, want := range map[string]bool{
		small + `"model_type": "llama"}`: false,
		small + `"model_type": "llama", "quantization_config": {"quant_method": "fp8"}}`: true,
		smallMixtral: true,
	} {
		_, generic := layersOf(t, configOf(t, config), Options{})
		_, withFlag := layersOf(t, configOf(t, config), Options{Framework: VLLM})
		if strings.Contains(generic, "--framework") != want || withFlag != "" {
			t.Errorf("%s has the notes %q, and with a framework %q", config, generic, withFlag)
		}
	}
}
