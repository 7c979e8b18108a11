package model

import (
	"encoding/json"
	"maps"
	"strings"
	"testing"
)

// tensors describes a checkpoint's tensors as a recording does.
type tensors map[string]string

func checkpointOf(t *testing.T, config string, described tensors) Checkpoint {
	return Checkpoint{Tensors: tensorsOf(described), Config: configOf(t, config)}
}

func TestAnFP8TensorsScalesGiveItsScalings(t *testing.T) {
	const layer = "layers.0.mlp.down_proj."
	for want, scales := range map[string]tensors{
		":scale_a=1x128:scale_b=128x128": {layer + "weight_scale_inv": "F32 3 4"},
		":scale_a=row:scale_b=row":       {layer + "weight_scale": "BF16 300 1"},
		":scale_b=row":                   {layer + "weight_scale": "F32 300", layer + "input_scale": "F32 1"},
		":scale_a=row":                   {layer + "weight_scale": "F32"},
		"":                               {layer + "weight_scale": "F32", layer + "input_scale": "F32"},
	} {
		scales[layer+"weight"] = "F8_E4M3 300 512"
		checkpoint := checkpointOf(t, `{"torch_dtype": "float16"}`, scales)
		notes := expectLayers(t, checkpoint, Options{Framework: VLLM}, "down "+keyOf(t, "5x300x512:e4m3:nt:out=f16"+want))
		if notes != "" {
			t.Errorf("%v has the notes %q", scales, notes)
		}
	}
}

func TestAnFP8TensorWithoutScalesGetsANote(t *testing.T) {
	checkpoint := checkpointOf(t, `{}`, tensors{"h.0.fc2.weight": "F8_E5M2 8 16"})
	notes := expectLayers(t, checkpoint, Options{Framework: VLLM}, "down "+keyOf(t, "5x8x16:e5m2:nt:scale_a=row"))
	if !strings.HasSuffix(notes, "assumes one for each: h.*.fc2") {
		t.Errorf("the notes are %q", notes)
	}
}

func TestFP8ExpertsAreGroupedHoweverTheyAreStored(t *testing.T) {
	const experts = "layers.{0,1}.moe.experts."
	for name, described := range map[string]tensors{
		"one by one": {
			experts + "{0,1,2}.w1.weight":           "F8_E4M3 384 256",
			experts + "{0,1,2}.w3.weight":           "F8_E4M3 384 256",
			experts + "{0,1,2}.w2.weight":           "F8_E4M3 256 384",
			experts + "{0,1,2}.w1.weight_scale_inv": "F32 3 2",
			experts + "{0,1,2}.w3.weight_scale_inv": "F32 3 2",
			experts + "{0,1,2}.w2.weight_scale_inv": "F32 2 3",
		},
		"stacked": {
			experts + "gate_up_proj":           "F8_E4M3 3 768 256",
			experts + "down_proj":              "F8_E4M3 3 256 384",
			experts + "gate_up_proj_scale_inv": "F32 3 6 2",
			experts + "down_proj_scale_inv":    "F32 3 2 3",
		},
		"stacked and transposed": {
			experts + "gate_up_proj":              "F8_E4M3 3 256 768",
			experts + "down_proj":                 "F8_E4M3 3 384 256",
			experts + "gate_up_proj_weight_scale": "F32 3 2 6",
			experts + "down_proj_weight_scale":    "F32 3 3 2",
		},
	} {
		t.Run(name, func(t *testing.T) {
			const rest = ":e4m3:nt:groups=3:scale_a=1x128:scale_b=128x128"
			expectCounts(t, checkpointOf(t, `{"hidden_size": 256, "moe_top_k": 2}`, described), Options{Tokens: fiveTokens},
				map[string]int{keyOf(t, "10x768x256"+rest): 2, keyOf(t, "10x256x384"+rest): 2})
		})
	}
}

func TestEachTensorThatIsPassedOverIsNamedWithItsReason(t *testing.T) {
	const config = `{"architectures": ["NovelModel"], "vision_config": {}, "num_hidden_layers": 2, "num_nextn_predict_layers": 1}`
	const kept = "layers.{0,1}.attn.o_proj.weight"
	for says, described := range map[string]tensors{
		"embeddings: embed_tokens.weight":                                {"embed_tokens.weight": "BF16 99 8"},
		"vectors, such as those of norms: layers.*.norm.weight":          {"layers.{0,1}.norm.weight": "BF16 8"},
		"linear layer's matrix: layers.*.conv1d.weight":                  {"layers.0.conv1d.weight": "BF16 8 1 4"},
		"outside the language model: visual.blocks.*.fc1.weight":         {"visual.blocks.0.fc1.weight": "BF16 8 4"},
		"multi-token prediction: layers.*.eh_proj.weight, mtp.fc.weight": {"layers.2.eh_proj.weight": "BF16 8 4", "mtp.fc.weight": "BF16 8 4"},
		"that gemmtune cannot run: layers.*.up.qweight":                  {"layers.0.up.qweight": "I32 8 4"},
		"that gemmtune cannot run: layers.*.moe.up_blocks":               {"layers.0.moe.up_blocks": "U8 4 8 2 16"},
		"empty or too large: layers.*.up.weight":                         {"layers.0.up.weight": "BF16 0 8", "layers.1.up.weight": "BF16 -8 8"},
		"that gemmtune cannot run: layers.*.up.weight":                   {"layers.0.up.weight": "BF16 64 1", "layers.0.up.weight.absmax": "F32 4"},
		"128×128, which gemmtune cannot run: layers.*.up.weight": {
			"layers.0.up.weight": "F8_E4M3 256 256", "layers.0.up.weight_scale": "U8 256 8",
		},
	} {
		described[kept] = "BF16 8 16"
		checkpoint := checkpointOf(t, config, described)
		expectCounts(t, checkpoint, Options{Tokens: fiveTokens}, map[string]int{"5x8x16:bf16:nt": 2})
		if _, notes := layersOf(t, checkpoint, Options{Framework: VLLM}); !strings.Contains(notes, says) {
			t.Errorf("the notes are %q, want %q", notes, says)
		}
	}
}

func TestTensorParallelismOfAnUnknownModel(t *testing.T) {
	checkpoint := checkpointOf(t, `{"num_key_value_heads": 2}`, tensors{
		"h.0.attn.q_proj.weight": "F16 64 32",
		"h.0.attn.k_proj.weight": "F16 16 32",
		"h.0.attn.v_proj.weight": "F16 16 32",
		"h.0.attn.o_proj.weight": "F16 32 64",
		"h.0.twist.weight":       "F16 48 32",
	})
	// Each of the four GPUs has a copy of one whole head of keys and of values: 16 + 8 + 8.
	notes := expectLayers(t, checkpoint, Options{Framework: VLLM, TensorParallel: []int{4}},
		"twist 5x48x32:f16:nt, qkv 5x32x32:f16:nt, out 5x32x16:f16:nt")
	if !strings.HasSuffix(notes, "names it does not know: h.*.twist") {
		t.Errorf("the notes are %q", notes)
	}
}

func TestHeadsComeFromTheConfigurationOrGetANote(t *testing.T) {
	fused := tensors{"h.0.attn.c_attn.weight": "F16 80 64"}
	for config, want := range map[string]string{
		`{"n_head": 8, "multi_query": true}`:                                   "qkv 5x48x64:f16:nt",
		`{"llm_config": {"num_attention_heads": 8, "num_key_value_heads": 1}}`: "qkv 5x48x64:f16:nt",
		`{}`: "qkv 5x40x64:f16:nt",
	} {
		notes := expectLayers(t, checkpointOf(t, config, fused), Options{Framework: VLLM, TensorParallel: []int{2}}, want)
		if strings.Contains(notes, "heads are not known") != (config == `{}`) {
			t.Errorf("%s has the notes %q", config, notes)
		}
	}
}

func TestExpertsWithoutARoutingArePassedOverWithANote(t *testing.T) {
	described := tensors{"h.0.experts.{0,1}.w2.weight": "BF16 8 4", "h.0.attn.o_proj.weight": "BF16 8 8"}
	for config, want := range map[string]string{
		`{"moe_topk": [2, 2]}`:       "expert_down 10x8x4:bf16:nt:groups=2",
		`{"moe_topk": [1, 2]}`:       "",
		`{"num_experts_per_tok": 3}`: "",
		`{}`:                         "",
	} {
		notes := expectLayers(t, checkpointOf(t, config, described), Options{Framework: VLLM}, want, "expert_down")
		if strings.Contains(notes, "need a num_experts_per_tok in config.json") != (want == "") {
			t.Errorf("%s has the notes %q", config, notes)
		}
	}
}

func TestExpertsOfTwoWidthsAreFusedApart(t *testing.T) {
	checkpoint := checkpointOf(t, `{"moe_k": 1}`, tensors{
		"h.0.experts.{0,1}.gate_proj.weight": "BF16 8 4", "h.0.experts.{2,3}.gate_proj.weight": "BF16 24 4",
		"h.0.experts.{0,1}.up_proj.weight": "BF16 8 4", "h.0.experts.{2,3}.up_proj.weight": "BF16 24 4",
	})
	expectCounts(t, checkpoint, Options{Tokens: fiveTokens}, map[string]int{"5x16x4:bf16:nt:groups=2": 1, "5x48x4:bf16:nt:groups=2": 1})
}

func TestTheEmbeddingIsTheHeadOnlyIfNothingElseIs(t *testing.T) {
	const head = "head 5x99x8:bf16:nt"
	for _, c := range []struct{ config, extra, extraType, want, says string }{
		{`{}`, "norm.weight", "BF16 8", head, ""},
		{`{"tie_word_embeddings": false, "vocab_size": 99}`, "unembed.weight", "BF16 99 8", head, ""},
		{`{"tie_word_embeddings": false}`, "norm.weight", "BF16 8", "", "found no vocabulary head"},
		{`{"architectures": ["NovelModel"]}`, "norm.weight", "BF16 8", "", "found no vocabulary head"},
		{`{}`, "lm_head.qweight", "I32 1 99", "", "cannot run: lm_head.qweight"},
	} {
		described := tensors{"embed_tokens.weight": "BF16 99 8", "h.0.fc1.weight": "BF16 16 8", c.extra: c.extraType}
		if notes := expectLayers(t, checkpointOf(t, c.config, described), Options{}, c.want, "head"); !strings.Contains(notes, c.says) {
			t.Errorf("%s has the notes %q, want %q", c.config, notes, c.says)
		}
	}
}

func TestACheckpointWithNothingToRunIsAnErrorWithNotes(t *testing.T) {
	_, notes, err := checkpointOf(t, `{}`, tensors{"h.0.up.qweight": "I32 8 4"}).Items(Options{Tokens: fiveTokens})
	if err == nil || !strings.Contains(err.Error(), "no linear layer") || len(notes) != 1 {
		t.Errorf("got %v, with the notes %q", err, notes)
	}
}

// FuzzModel checks that a model is either refused, or gives shapes that have elements. Without tensors, it reads the
// configuration alone.
func FuzzModel(f *testing.F) {
	for _, r := range readRecordings(f, "testdata/known.json") {
		config := maps.Clone(r.Config)
		config["quantization_config"] = configOf(f, blockFP8+`, "ignore": ["re:.*q_proj", "*.up_proj"]}`)
		f.Add(asJSON(config), []byte("{}"), uint8(len(r.Tensors)))
		f.Add(asJSON(config), asJSON(tensorsOf(r.Tensors)), uint8(len(r.Tensors)))
	}

	f.Fuzz(func(t *testing.T, configText, tensorsText []byte, choice uint8) {
		var c Checkpoint
		if json.Unmarshal(configText, &c.Config) != nil || json.Unmarshal(tensorsText, &c.Tensors) != nil {
			return
		}
		var model source = c
		if len(c.Tensors) == 0 {
			model = c.Config
		}

		items, _, _ := model.Items(Options{
			Tokens:         []TokenRange{{3, 9}},
			Framework:      []Framework{"", VLLM, Transformers}[choice%3],
			TensorParallel: []int{int(choice/3%2) + 1},
			ExpertParallel: int(choice/6%2) + 1,
		})
		for _, item := range items {
			if s := item.Shape; min(s.M, s.N, s.K) < 1 || s.Type == 0 || item.Count < 0 {
				t.Fatalf("got %+v", item)
			}
		}
	})
}
