package blas

// Unsupported is an error that says why no shape describes a call. The reasons are constants, so that a program with
// any number of calls needs only a few counters.
type Unsupported string

func (u Unsupported) Error() string { return string(u) }

// The reasons.
const (
	ErrFP64       Unsupported = "FP64 is not supported"
	ErrNarrow     Unsupported = "types narrower than FP8 are not supported"
	ErrComplex    Unsupported = "complex types are not supported"
	ErrInteger    Unsupported = "integer types are not supported"
	ErrOtherTypes Unsupported = "the element type, or the mixture of types, is not supported"
	ErrSizes      Unsupported = "the sizes of the matrices do not agree"
	ErrLayout     Unsupported = "only row-major and column-major matrices in strided batches are supported"
	ErrEpilogue   Unsupported = "the only epilogues supported are a bias for each column, ReLU and GELU"

	ErrFP8Output    Unsupported = "FP8 output is not supported"
	ErrMicroscaling Unsupported = "the scales of MXFP8 and NVFP4 are not supported"
	ErrScaling      Unsupported = "the only scales supported are per tensor, per row, 1x128 for A and 128x128 for B, in row-major terms"
	ErrBiasType     Unsupported = "a bias whose type differs from the output's is not supported"
)
