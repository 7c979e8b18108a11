package native

import (
	"testing"

	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/sm"
)

func TestBeforeAmpereBF16IsLeftToTheSIMTKernel(t *testing.T) {
	offers, err := New(nil, sm.Capability{Major: 7, Minor: 5}, Workspace).Offer(gemm.Shape{M: 8, N: 8, K: 8, Type: gemm.BF16})
	if err != nil || len(offers) != 1 || offers[0].Declined != "compute capability 7.5 has no native BF16" {
		t.Errorf("got %+v, %v", offers, err)
	}
}
