package model

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/gemmtune/gemmtune/gemm"
)

// quantization is what a quantization_config says.
type quantization struct {
	schemes []scheme
	ignored moduleSet

	isDequantizedByTransformers bool
}

// scheme is how some of a model's layers are quantized.
type scheme struct {
	targets *moduleSet // nil means every linear layer
	// scaleA and scaleB are those of FP8 activations and weights. They are zero if unsupported is set.
	scaleA, scaleB gemm.Scaling
	// unsupported describes layers that gemmtune cannot run, such as "4-bit layers".
	unsupported string
}

// quantizationConfig has the keys of the methods fp8, fbgemm_fp8, compressed-tensors and modelopt.
type quantizationConfig struct {
	Method    string `json:"quant_method"`
	Algorithm string `json:"quant_algo"` // modelopt's, which may leave out the method

	BlockSize        []int  `json:"weight_block_size"`
	ActivationScheme string `json:"activation_scheme"`

	Groups map[string]struct {
		Targets     []string
		Weights     *quantizedOperand
		Activations *quantizedOperand `json:"input_activations"`
	} `json:"config_groups"`
	OptimizedInference bool `json:"use_optimized_inference"`

	Bits       float64
	LoadIn4Bit bool `json:"load_in_4bit"`

	// Each method has its own name for the list of exceptions.
	NotConverted []string `json:"modules_to_not_convert"`
	Ignored      []string `json:"ignored_layers"`
	Ignore       []string `json:"ignore"`
	Excluded     []string `json:"exclude_modules"`
	Skipped      []string `json:"llm_int8_skip_modules"`
}

// quantizedOperand describes the weights or the activations of one of the config_groups.
type quantizedOperand struct {
	Bits     int `json:"num_bits"`
	Type     string
	Strategy string
	Dynamic  any   // true, false or "local"
	Block    []int `json:"block_structure"`
}

// modeloptSchemes maps the FP8 values of quant_algo. Despite its name, the last one quantizes the activations too.
var modeloptSchemes = map[string]scheme{
	"FP8":                       {scaleA: gemm.PerTensor, scaleB: gemm.PerTensor},
	"FP8_PER_CHANNEL_PER_TOKEN": {scaleA: gemm.PerRow, scaleB: gemm.PerRow},
	"FP8_PB_WO":                 {scaleA: gemm.Block1x128, scaleB: gemm.Block128x128},
}

// parseQuantization parses the value of a quantization_config.
func parseQuantization(value any) (q quantization, err error) {
	var c quantizationConfig
	if err := json.Unmarshal(asJSON(value), &c); err != nil {
		if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && wrong.Field != "" {
			return q, fmt.Errorf("%.100s cannot hold a JSON %.40s", wrong.Field, wrong.Value)
		}
		return q, fmt.Errorf("%.40s is not an object", asJSON(value))
	}

	q.ignored, err = parseModuleSet(slices.Concat(c.NotConverted, c.Ignored, c.Ignore, c.Excluded, c.Skipped))
	if err != nil {
		return q, err
	}
	q.isDequantizedByTransformers = c.Method == "compressed-tensors" && !c.OptimizedInference
	q.schemes, err = c.schemes()
	return q, err
}

func (c quantizationConfig) schemes() ([]scheme, error) {
	method := strings.ToLower(c.Method)
	modelopt, isModeloptFP8 := modeloptSchemes[strings.ToUpper(c.Algorithm)]
	switch {
	case method == "fp8" && c.BlockSize != nil:
		return []scheme{blockScheme(c.BlockSize)}, nil
	case method == "fp8" && c.ActivationScheme == "static":
		return []scheme{{scaleA: gemm.PerTensor, scaleB: gemm.PerTensor}}, nil
	case method == "fp8":
		return []scheme{{scaleA: gemm.PerRow, scaleB: gemm.PerTensor}}, nil
	case method == "fbgemm_fp8":
		return []scheme{{scaleA: gemm.PerRow, scaleB: gemm.PerRow}}, nil
	case isModeloptFP8:
		return []scheme{modelopt}, nil
	case len(c.Groups) > 0 || method == "compressed-tensors": // with no groups, it quantizes only the KV cache
		return c.groupSchemes()
	case method == "mxfp4": // it is only for experts
		experts, err := parseModuleSet([]string{"experts"})
		return []scheme{{targets: &experts, unsupported: "4-bit layers"}}, err
	case c.Bits == 4 || c.LoadIn4Bit || strings.Contains(strings.ToUpper(c.Algorithm), "FP4"):
		return []scheme{{unsupported: "4-bit layers"}}, nil
	case method == "" && c.Algorithm == "":
		return nil, errors.New("quant_method is missing")
	}
	return []scheme{{unsupported: fmt.Sprintf("layers that are quantized by %.40q", cmp.Or(c.Algorithm, c.Method))}}, nil
}

// groupSchemes returns a scheme for each of the config_groups. Those that name their layers come first.
func (c quantizationConfig) groupSchemes() ([]scheme, error) {
	var named, general []scheme
	for _, name := range slices.Sorted(maps.Keys(c.Groups)) {
		group := c.Groups[name]
		if group.Weights == nil {
			continue
		}
		s := groupScheme(*group.Weights, group.Activations)
		if len(group.Targets) == 0 || slices.Contains(group.Targets, "Linear") {
			general = append(general, s)
			continue
		}

		targets, err := parseModuleSet(group.Targets)
		if err != nil {
			return nil, err
		}
		s.targets = &targets
		named = append(named, s)
	}
	return append(named, general...), nil
}

func groupScheme(weights quantizedOperand, activations *quantizedOperand) scheme {
	isFP8 := func(o quantizedOperand) bool { return o.Bits == 8 && o.Type == "float" }
	switch {
	case weights.Bits != 8:
		return scheme{unsupported: fmt.Sprintf("%d-bit layers", weights.Bits)}
	case !isFP8(weights):
		return scheme{unsupported: "integer layers"}
	case activations == nil || !isFP8(*activations):
		return scheme{unsupported: weightOnlyLayers}
	}

	scaleA := gemm.PerTensor
	if activations.Dynamic == true {
		scaleA = gemm.PerRow
	}
	switch weights.Strategy {
	case "", "tensor":
		return scheme{scaleA: scaleA, scaleB: gemm.PerTensor}
	case "channel":
		return scheme{scaleA: scaleA, scaleB: gemm.PerRow}
	case "block":
		return blockScheme(weights.Block)
	}
	return scheme{unsupported: otherScalesLayers}
}

const (
	weightOnlyLayers  = "layers that have FP8 weights but not FP8 activations"
	otherScalesLayers = "FP8 layers whose scales are not for a tensor, a row or a block of 128×128"
)

func blockScheme(size []int) scheme {
	rows, cols := gemm.Block128x128.Block()
	if !slices.Equal(size, []int{rows, cols}) {
		return scheme{unsupported: otherScalesLayers}
	}
	return scheme{scaleA: gemm.Block1x128, scaleB: gemm.Block128x128}
}

// schemeOf returns the scheme of a layer, or false if the layer is not quantized.
func (q quantization) schemeOf(w weight) (scheme, bool) {
	if slices.Contains(neverQuantized, w.role) || slices.ContainsFunc(namesOf(w), q.ignored.has) {
		return scheme{}, false
	}
	for _, s := range q.schemes {
		if s.targets == nil || slices.ContainsFunc(namesOf(w), s.targets.has) {
			return s, true
		}
	}
	return scheme{}, false
}

// namesOf returns the paths by which a list may name a layer: its own, and that of the layer that servers fuse it into.
func namesOf(w weight) []string {
	names := []string{w.module}
	for _, f := range commonFusions {
		if slices.Contains(f.members, w.role) {
			names = append(names, parentOf(w.module)+"."+strings.TrimPrefix(string(f.into), "shared_")+"_proj")
		}
	}
	return names
}

// noteDequantizing warns if a framework runs a network's FP8 layers in FP8 only on request.
func (q quantization) noteDequantizing(n *network, f Framework) {
	if f == Transformers && q.isDequantizedByTransformers && n.hasFP8() {
		n.notef("transformers dequantizes these weights unless use_optimized_inference is set: --dtype gives those shapes")
	}
}

// apply quantizes a network's weights. It removes those that gemmtune cannot run, with a note.
func (q quantization) apply(n *network) {
	var kept []weight
	leftOut := map[string][]string{}
	for _, w := range n.weights {
		s, isQuantized := q.schemeOf(w)
		if s.unsupported != "" {
			leftOut[s.unsupported] = append(leftOut[s.unsupported], w.module)
			continue
		}
		if isQuantized {
			w.precision = precision{Type: gemm.E4M3, Out: w.precision.Type, ScaleA: s.scaleA, ScaleB: s.scaleB}
		}
		kept = append(kept, w)
	}

	n.weights = kept
	for _, layers := range slices.Sorted(maps.Keys(leftOut)) {
		n.notef("left out the %s, which gemmtune cannot run: %s", layers, summarize(leftOut[layers]))
	}
}
