package workload

import "github.com/gemmtune/gemmtune/gemm"

// LeastBytes returns the memory traffic that no kernel can avoid: each element of each operand once.
func LeastBytes(s gemm.Shape) (bytes float64) {
	for _, l := range []gemm.Layout{s.A(), s.B(), s.Bias(), s.C()} {
		bytes += min(float64(l.Span()), float64(l.Batch)*float64(l.Rows)*float64(l.Cols)) * float64(l.Type.Size())
	}
	return bytes
}
