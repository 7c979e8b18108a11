package model

import (
	"strings"
	"testing"

	"github.com/gemmtune/gemmtune/gemm"
)

// quantized returns a model of two blocks, whose first is dense, with a quantization_config.
func quantized(t *testing.T, quantization string) Config {
	return configOf(t, `{"model_type": "qwen3_moe", "dtype": "float16", "num_hidden_layers": 2, "mlp_only_layers": [0],
		"hidden_size": 256, "num_attention_heads": 4, "num_key_value_heads": 2, "attention_bias": true,
		"intermediate_size": 512, "vocab_size": 640, "num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 384,
		"quantization_config": `+quantization+`}`)
}

// group returns a configuration of compressed-tensors that has one group.
func group(weights, activations string) string {
	return `{"quant_method": "compressed-tensors", "config_groups": {"group_0": {"targets": ["Linear"],
		"weights": {"num_bits": 8, "type": "float", ` + weights + `}, "input_activations": ` + activations + `}}}`
}

const (
	blockFP8 = `{"quant_method": "fp8", "weight_block_size": [128, 128]`

	dynamicFP8 = `{"num_bits": 8, "type": "float", "dynamic": true}`
	staticFP8  = `{"num_bits": 8, "type": "float", "dynamic": false}`
)

func TestEachMethodGivesItsScales(t *testing.T) {
	const (
		blocks  = ":scale_a=1x128:scale_b=128x128"
		rows    = ":scale_a=row:scale_b=row"
		tokens  = ":scale_a=row"
		tensors = ""
	)
	for quantization, want := range map[string]struct{ dense, experts string }{
		blockFP8 + `}`: {blocks, blocks},
		`{"quant_method": "fp8", "activation_scheme": "static"}`:                {tensors, tensors},
		`{"quant_method": "fp8", "activation_scheme": "dynamic"}`:               {tokens, tensors},
		`{"quant_method": "fbgemm_fp8"}`:                                        {rows, rows},
		`{"quant_algo": "FP8"}`:                                                 {tensors, tensors},
		`{"quant_method": "modelopt", "quant_algo": "fp8_pb_wo"}`:               {blocks, blocks},
		group(`"strategy": "channel"`, dynamicFP8):                              {rows, rows},
		group(`"strategy": "tensor"`, staticFP8):                                {tensors, tensors},
		group(`"strategy": "block", "block_structure": [128, 128]`, dynamicFP8): {blocks, blocks},
	} {
		t.Log(quantization)
		expectLayers(t, quantized(t, quantization), Options{Framework: VLLM},
			"down "+keyOf(t, "5x256x512:e4m3:nt:out=f16"+want.dense)+", router 5x4x256:f16:nt, "+
				"expert_down "+keyOf(t, "10x256x384:e4m3:nt:out=f16:groups=4"+want.experts)+", head 5x640x256:f16:nt")
	}
}

// keyOf returns the usual spelling of a shape's key.
func keyOf(t *testing.T, key string) string {
	shape, err := gemm.Parse(key)
	if err != nil {
		t.Fatal(err)
	}
	return shape.String()
}

func TestABiasIsAnEpilogueExceptWithBlockScales(t *testing.T) {
	for quantization, want := range map[string]bool{blockFP8 + `}`: false, `{"quant_algo": "FP8"}`: true} {
		got, _ := layersOf(t, quantized(t, quantization), Options{Framework: VLLM}, "qkv")
		if strings.Contains(got, "bias") != want {
			t.Errorf("%s gave %s", quantization, got)
		}
	}
}

func TestExceptionsStayUnquantized(t *testing.T) {
	for exceptions, want := range map[string]string{
		`"modules_to_not_convert": ["model.layers.1.self_attn.o_proj"]`:    "out",
		`"modules_to_not_convert": ["gate", "layers.10"]`:                  "",
		`"modules_to_not_convert": ["model.layers.*.self_attn"]`:           "q k v out",
		`"ignored_layers": ["model.layers.0.mlp"]`:                         "gate up down",
		`"ignore": ["re:.*down_proj$"]`:                                    "down expert_down",
		`"ignore": ["qkv_proj", "model.layers.0.mlp.gate_up_proj"]`:        "q k v gate up",
		`"ignore": ["re:down_proj"]`:                                       "",
		`"ignore": ["model.language_model.layers.1.mlp.experts"]`:          "expert_gate_up expert_down",
		`"ignore": ["re:language_model\\.model\\.layers\\.0\\.mlp\\.up_"]`: "up",
		`"ignore": ["vision_tower.encoder.layers.0.self_attn.q_proj"]`:     "",
		`"exclude_modules": ["*.k_proj*"]`:                                 "k",
	} {
		items, _, err := quantized(t, blockFP8+", "+exceptions+"}").Items(Options{Tokens: fiveTokens, Framework: Transformers})
		if err != nil {
			t.Fatal(err)
		}
		var got []string
		for _, item := range items {
			if r := strings.Split(item.Name, "-")[1]; item.Shape.Type == gemm.F16 && r != "router" && r != "head" {
				got = append(got, r)
			}
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%s left %q unquantized, want %q", exceptions, got, want)
		}
	}
}

func TestLayersThatCannotRunAreLeftOutWithANote(t *testing.T) {
	const rest = "router 5x4x256:f16:nt, head 5x640x256:f16:nt"
	for quantization, says := range map[string]string{
		`{"quant_method": "awq", "bits": 4}`:                       "4-bit layers",
		`{"quant_method": "bitsandbytes", "load_in_4bit": true}`:   "4-bit layers",
		`{"quant_algo": "NVFP4"}`:                                  "4-bit layers",
		group(`"num_bits": 4`, "null"):                             "4-bit layers",
		group(`"type": "int"`, dynamicFP8):                         "integer layers",
		group(`"strategy": "channel"`, "null"):                     "FP8 weights but not FP8 activations",
		group(`"strategy": "group"`, dynamicFP8):                   "whose scales are not",
		`{"quant_method": "fp8", "weight_block_size": [1, 32]}`:    "whose scales are not",
		`{"quant_method": "never-heard-of", "weights": "strange"}`: `quantized by "never-heard-of"`,
	} {
		notes := expectLayers(t, quantized(t, quantization), Options{Framework: VLLM}, rest, "qkv", "down", "expert_down")
		if !strings.Contains(notes, says) || !strings.Contains(notes, "model.layers.*.mlp.down_proj") {
			t.Errorf("%s has the notes %q, want %q", quantization, notes, says)
		}
	}

	onlyCache := quantized(t, `{"quant_method": "compressed-tensors", "config_groups": {}}`)
	expectLayers(t, onlyCache, Options{Framework: VLLM}, "down 5x256x512:f16:nt")

	mxfp4 := quantized(t, `{"quant_method": "mxfp4"}`)
	expectLayers(t, mxfp4, Options{Framework: VLLM}, "down 5x256x512:f16:nt", "expert_down")
	expectLayers(t, mxfp4, Options{Framework: VLLM, Type: gemm.BF16}, "expert_down 10x256x384:bf16:nt:groups=4")
}

func TestAGroupThatNamesItsLayersComesBeforeOneForAll(t *testing.T) {
	config := quantized(t, `{"config_groups": {
		"a": {"targets": ["Linear"], "weights": `+staticFP8+`, "input_activations": `+staticFP8+`},
		"b": {"targets": ["re:.*experts"], "weights": {"num_bits": 4}}}}`)
	expectLayers(t, config, Options{Framework: VLLM}, "down 5x256x512:e4m3:nt:out=f16", "expert_down")
}

func TestADivisionThroughBlocksOfScalesGetsANote(t *testing.T) {
	_, notes := layersOf(t, quantized(t, blockFP8+"}"), Options{Framework: VLLM, TensorParallel: []int{1, 2}})
	if !strings.HasPrefix(notes, "--tp 2 cuts through the blocks of scales of model.layers.*.mlp.experts.*.down_proj, so") {
		t.Errorf("the notes are %q", notes)
	}
}

func TestAMistakeInTheQuantizationIsNamed(t *testing.T) {
	for quantization, says := range map[string]string{
		`"fp8"`: `"fp8" is not an object`,
		`{}`:    "quant_method is missing",
		`{"quant_method": "fp8", "weight_block_size": "128"}`: "weight_block_size cannot hold a JSON string",
		blockFP8 + `, "ignore": ["re:(?!x)"]}`:                `the pattern "re:(?!x)"`,
	} {
		_, _, err := quantized(t, quantization).Items(Options{Tokens: fiveTokens, Framework: VLLM})
		if err == nil || !strings.Contains(err.Error(), "quantization_config: "+says) {
			t.Errorf("%s gave %v, want %q", quantization, err, says)
		}
		if _, _, err := quantized(t, quantization).Items(Options{Tokens: fiveTokens}); err != nil {
			t.Errorf("without a framework, %s gave %v", quantization, err)
		}
	}

	_, _, err := quantized(t, blockFP8+"}").Items(Options{Tokens: fiveTokens, Framework: Transformers, Training: true})
	if err == nil || !strings.Contains(err.Error(), "--training does not go with FP8") {
		t.Errorf("training gave %v", err)
	}
}
