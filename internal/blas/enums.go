package blas

import (
	"strconv"
	"strings"

	"github.com/gemmtune/gemmtune/gemm"
)

// enum lists values of one of NVIDIA's enums. A log gives a value's name, and a live call gives its number.
// The tests compare both with NVIDIA's headers.
type enum[T comparable] []struct {
	number int
	name   string
	// meaning is what the value stands for here.
	meaning T
}

// nameOf returns the name of a value. For a value that is not listed it returns the digits, which no name equals.
func (e enum[T]) nameOf(number int) string {
	for _, value := range e {
		if value.number == number {
			return value.name
		}
	}
	return strconv.Itoa(number)
}

// parse returns the meaning of a name, or else the given error. The empty name stands for the first value.
func (e enum[T]) parse(name string, unknown Unsupported) (meaning T, err error) {
	for _, value := range e {
		if value.name == name || name == "" {
			return value.meaning, nil
		}
	}
	return meaning, unknown
}

// types is cudaDataType. The types with no meaning are listed only to be refused with the right reason.
var types = enum[gemm.Type]{
	{0, "R_32F", gemm.F32}, {2, "R_16F", gemm.F16}, {14, "R_16BF", gemm.BF16},
	{28, "R_8F_E4M3", gemm.E4M3}, {29, "R_8F_E5M2", gemm.E5M2},

	{1, "R_64F", 0}, {3, "R_8I", 0}, {8, "R_8U", 0}, {10, "R_32I", 0},
	{4, "C_32F", 0}, {5, "C_64F", 0}, {6, "C_16F", 0},
	{31, "R_6F_E2M3", 0}, {32, "R_6F_E3M2", 0}, {33, "R_4F_E2M1", 0},
}

// epilogues is cublasLtEpilogue_t.
var epilogues = enum[gemm.Epilogue]{
	{1, "EPILOGUE_DEFAULT", gemm.None},
	{2, "EPILOGUE_RELU", gemm.ReLU},
	{4, "EPILOGUE_BIAS", gemm.Bias},
	{6, "EPILOGUE_RELU_BIAS", gemm.BiasReLU},
	{32, "EPILOGUE_GELU", gemm.GELU},
	{36, "EPILOGUE_GELU_BIAS", gemm.BiasGELU},
}

// scaleModes is cublasLtMatmulMatrixScale_t. The modes with no meaning are those of MXFP8 and NVFP4.
var scaleModes = enum[gemm.Scaling]{
	{0, "SCALAR_32F", gemm.PerTensor},
	{1, "VEC16_UE4M3", 0},
	{2, "VEC32_UE8M0", 0},
	{3, "OUTER_VEC_32F", gemm.PerRow},
	{4, "VEC128_32F", gemm.Block1x128},
	{5, "BLK128x128_32F", gemm.Block128x128},
}

// TypeName returns the name of a cudaDataType, for [ParseType].
func TypeName(number int) string { return types.nameOf(number) }

// EpilogueName returns the name of a cublasLtEpilogue_t, for [Matmul.Epilogue].
func EpilogueName(number int) string { return epilogues.nameOf(number) }

// ScaleModeName returns the name of a cublasLtMatmulMatrixScale_t, for [Matmul.ScaleModeA].
func ScaleModeName(number int) string { return scaleModes.nameOf(number) }

// ParseType parses the name of a cudaDataType without its CUDA_ prefix. Its errors are all of type [Unsupported].
func ParseType(name string) (gemm.Type, error) {
	t, _ := types.parse(name, ErrOtherTypes)
	switch {
	case t != 0 && name != "":
		return t, nil
	case name == "R_64F":
		return 0, ErrFP64
	case strings.HasPrefix(name, "C_"):
		return 0, ErrComplex
	case strings.HasPrefix(name, "R_4F"), strings.HasPrefix(name, "R_6F"):
		return 0, ErrNarrow
	case strings.HasSuffix(name, "I"), strings.HasSuffix(name, "U"):
		return 0, ErrInteger
	}
	return 0, ErrOtherTypes
}

func parseScaleMode(name string) (gemm.Scaling, error) {
	scaling, err := scaleModes.parse(name, ErrScaling)
	if err == nil && scaling == 0 {
		return 0, ErrMicroscaling
	}
	return scaling, err
}
