package testkit

import (
	"strings"
	"testing"

	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/element"
)

func TestEveryElementTypeHasATolerance(t *testing.T) {
	for elementType := range element.All[gemm.Type]() {
		_, _, err := tolerances(gemm.Shape{M: 1, N: 1, K: 1, Type: elementType})
		OK(t, err)
	}
}

func TestVerifyRefusesATypeWithoutATolerance(t *testing.T) {
	const unknown gemm.Type = 200
	for table, shape := range map[string]gemm.Shape{
		"summingErrors":  {M: 1, N: 1, K: 1, Type: unknown, Out: gemm.F32},
		"roundingErrors": {M: 1, N: 1, K: 1, Type: gemm.F32, Out: unknown},
	} {
		problem := &Problem{Shape: shape}
		if _, err := problem.Verify(nil, device.Operands{}); err == nil || !strings.Contains(err.Error(), table) {
			t.Errorf("got the error %v, want one that names %s", err, table)
		}
	}
}
