package family

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"

	"github.com/gemmtune/gemmtune/gemm"
)

// Accepts lists what a family understands. A shape that uses anything else is kept from the family, so a new
// type, epilogue or field of [gemm.Shape] can never be ignored by a kernel that has not heard of it.
type Accepts struct {
	Types     []gemm.Type
	Epilogues []gemm.Epilogue
	Scalings  []gemm.Scaling
	// Fields names the fields of [gemm.Shape] that may be other than zero.
	Fields []string
}

// These lists describe a plain strided-batched GEMM. They never grow, because that would make every family
// that uses them claim something new.
var (
	DenseTypes     = []gemm.Type{gemm.BF16, gemm.F16, gemm.F32, gemm.TF32}
	DenseEpilogues = []gemm.Epilogue{gemm.None, gemm.Bias, gemm.ReLU, gemm.BiasReLU, gemm.GELU, gemm.BiasGELU}
	DenseFields    = []string{
		"M", "N", "K", "Type", "Out", "TransA", "TransB", "LDA", "LDB", "LDC",
		"Batch", "StrideA", "StrideB", "StrideC", "Epilogue",
	}

	Dense = Accepts{Types: DenseTypes, Epilogues: DenseEpilogues, Fields: DenseFields}
)

// These lists describe an FP8 GEMM with scales. They never grow either.
var (
	FP8Types    = []gemm.Type{gemm.E4M3, gemm.E5M2}
	FP8Fields   = slices.Concat(DenseFields, []string{"TypeB", "ScaleA", "ScaleB"})
	FP8Scalings = []gemm.Scaling{gemm.PerTensor, gemm.PerRow, gemm.Block1x128, gemm.Block128x128}

	DenseAndFP8 = Accepts{
		Types: slices.Concat(DenseTypes, FP8Types), Epilogues: DenseEpilogues, Scalings: FP8Scalings, Fields: FP8Fields,
	}
)

// GroupedFields describes a grouped GEMM of any of the types above. It never grows either.
var GroupedFields = slices.Concat(FP8Fields, []string{"Groups"})

// These lists add SiLU and SwiGLU, and never grow either.
var (
	SiLUEpilogues   = []gemm.Epilogue{gemm.SiLU, gemm.BiasSiLU}
	SwiGLUEpilogues = []gemm.Epilogue{gemm.SwiGLU, gemm.BiasSwiGLU}

	// UngatedEpilogues make each element of C from one element of the product.
	UngatedEpilogues = slices.Concat(DenseEpilogues, SiLUEpilogues)
	AllEpilogues     = slices.Concat(UngatedEpilogues, SwiGLUEpilogues)
)

// Everything is every valid shape, which is what a device's fallback must accept.
var Everything = Accepts{Types: DenseAndFP8.Types, Epilogues: AllEpilogues, Scalings: FP8Scalings, Fields: GroupedFields}

// Refusal says why a shape is not accepted, or returns "".
func (a Accepts) Refusal(shape gemm.Shape) string {
	for _, t := range []gemm.Type{shape.Type, cmp.Or(shape.TypeB, shape.Type)} {
		if !slices.Contains(a.Types, t) {
			return fmt.Sprintf("it does not take the type %v", t)
		}
	}
	for _, scaling := range []gemm.Scaling{shape.ScaleA, shape.ScaleB} {
		if scaling != 0 && !slices.Contains(a.Scalings, scaling) {
			return fmt.Sprintf("it does not take the scaling %v", scaling)
		}
	}
	if !slices.Contains(a.Epilogues, shape.Epilogue) {
		return fmt.Sprintf("it does not take the epilogue %v", shape.Epilogue)
	}
	for field, value := range reflect.ValueOf(shape).Fields() {
		if !value.IsZero() && !slices.Contains(a.Fields, field.Name) {
			return fmt.Sprintf("it does not take a shape that sets %s", field.Name)
		}
	}
	return ""
}
