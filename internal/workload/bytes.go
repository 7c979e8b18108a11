package workload

import (
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/operand"
	"github.com/gemmtune/gemmtune/internal/routing"
)

// MinTrafficBytes returns the memory traffic that no kernel can avoid: each element of each operand once.
// It leaves out the weights of the groups that a typical routing leaves idle.
func MinTrafficBytes(s gemm.Shape) float64 { return trafficBytes(s, routing.ShareInUse) }

// trafficBytes is like [MinTrafficBytes]. If a shape can leave weights idle, groupsInUse gives the share of its groups
// that have any rows.
func trafficBytes(s gemm.Shape, groupsInUse func(gemm.Shape) float64) (bytes float64) {
	shareInUse := 1.0
	if s.Groups > 0 && !s.GroupsDivideK() {
		shareInUse = groupsInUse(s)
	}
	for _, layout := range operand.Layouts(s) {
		operandBytes := operand.Elements(layout) * float64(layout.Type.Bits()) / 8
		if layout.Batch > 1 { // in a grouped shape, only an operand with a matrix for each group
			operandBytes *= shareInUse
		}
		bytes += operandBytes
	}
	return bytes
}
