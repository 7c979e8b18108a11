package workload

import (
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/operand"
)

// MinTrafficBytes returns the memory traffic that no kernel can avoid: each element of each operand once.
func MinTrafficBytes(s gemm.Shape) (bytes float64) {
	for _, layout := range operand.Layouts(s) {
		bytes += operand.Elements(layout) * float64(layout.Type.Bits()) / 8
	}
	return bytes
}
