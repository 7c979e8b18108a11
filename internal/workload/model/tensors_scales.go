package model

import (
	"cmp"

	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/safetensors"
)

// The tensors that go with a matrix have its module's name, a dot or an underscore, and one of these endings.
var (
	weightScaleNames     = []string{"weight_scale_inv", "weight_scale", "scale_inv", "scale", "scales", "scale_weight"}
	activationScaleNames = []string{"input_scale", "activation_scale", "scale_input"}
)

// takeCompanion returns the first tensor of a module that has one of some endings, and counts it as read.
func (r *tensorReader) takeCompanion(module string, endings ...string) (safetensors.Tensor, bool) {
	for _, ending := range endings {
		for _, name := range []string{module + "." + ending, module + "_" + ending} {
			if tensor, found := r.tensors[name]; found {
				r.companions[name] = true
				return tensor, true
			}
		}
	}
	return safetensors.Tensor{}, false
}

// setScales gives an FP8 weight its scalings, or returns what to call it if gemmtune cannot run it.
func (r *tensorReader) setScales(w *weight) (unsupported string) {
	configured, _ := r.quantization.schemeOf(*w)
	scales, hasScales := r.takeCompanion(w.module, weightScaleNames...)
	_, hasStaticScale := r.takeCompanion(w.module, activationScaleNames...)
	if configured.unsupported != "" {
		return configured.unsupported
	}

	if !hasScales {
		r.unscaled = append(r.unscaled, w.module)
	}

	// The number of scales decides. It is counted in floating point, because a damaged shape could overflow.
	count := 1.0
	for _, size := range scales.Shape {
		count *= float64(size)
	}
	count /= float64(max(w.experts, 1))

	rows, cols := w.out.total(), w.in.total()
	blockRows, blockCols := gemm.Block128x128.Block()
	blocks := ceilDiv(rows, blockRows) * ceilDiv(cols, blockCols)
	p := &w.precision
	switch {
	case count == float64(blocks) && (blocks > 1 || configured.scaleB == gemm.Block128x128):
		p.ScaleA, p.ScaleB = gemm.Block1x128, gemm.Block128x128
		return ""
	case count <= 1 || !hasScales:
		p.ScaleB = gemm.PerTensor
	case count == float64(rows) || w.experts > 0 && count == float64(cols): // a stack may be transposed
		p.ScaleB = gemm.PerRow
	default:
		return otherScalesLayers
	}

	p.ScaleA = gemm.PerRow // without a stored scale, each token's is found as it is quantized
	if hasStaticScale {
		p.ScaleA = gemm.PerTensor
	}
	return ""
}

// setFP8Outputs gives the FP8 layers the model's own type for their output. That is the configuration's, or else that
// of the embedding.
func (r *tensorReader) setFP8Outputs() {
	out := r.elementType
	if out == 0 && r.tokenTable != nil && !r.tokenTable.precision.Type.HasScales() {
		out = r.tokenTable.precision.Type
	}

	for i := range r.weights {
		if p := &r.weights[i].precision; p.Type.HasScales() {
			p.Out = cmp.Or(out, gemm.BF16)
		}
	}
}
