package blas

import (
	"testing"

	"github.com/gemmtune/gemmtune/internal/testkit"
)

func addValues[T comparable](values map[string]uintptr, prefix string, e enum[T]) {
	for _, value := range e {
		values[prefix+value.name] = uintptr(value.number)
	}
}

func TestEnumsMatchNVIDIAsHeaders(t *testing.T) {
	values := map[string]uintptr{}
	addValues(values, "CUDA_", types)
	addValues(values, "CUBLASLT_", epilogues)
	addValues(values, "CUBLASLT_MATMUL_MATRIX_SCALE_", scaleModes)
	testkit.ABI{Header: "cublasLt.h", Library: "libcublasLt.so", Values: values}.Check(t)
}

func TestAnUnlistedNumberIsNeverTakenForTheDefault(t *testing.T) {
	_, err := ParseType(TypeName(99))
	testkit.Is(t, err, ErrOtherTypes)
	_, err = ParseType("")
	testkit.Is(t, err, ErrOtherTypes)
	_, err = epilogues.parse(EpilogueName(0), ErrEpilogue)
	testkit.Is(t, err, ErrEpilogue)
	_, err = parseScaleMode(ScaleModeName(-1))
	testkit.Is(t, err, ErrScaling)
}
