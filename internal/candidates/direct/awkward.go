package direct

import (
	"slices"

	"github.com/gemmtune/gemmtune/gemm"
)

// These say which shapes are awkward. The family stays out of the other races, which it would only lengthen.
const (
	// fewRows is the most rows, or columns, that leave most of an ordinary tile empty.
	fewRows = 64
	// An output of up to smallOutput elements leaves most SMs idle unless K is split, which pays from longK.
	smallOutput, longK = 1 << 18, 2048
	// The other families split a linear layer's K several ways, which is enough unless it is this much longer than M and N.
	longKOfLinearLayer = 16
)

func inRange(s gemm.Shape) bool { return s.K > 0 && max(s.M, s.N, s.K, s.Batch) <= maxSize }

// whyDeclined returns the reason why the family does not race a shape, or "" if it does.
func whyDeclined(s gemm.Shape) string {
	if !inRange(s) {
		return "its dimensions are out of range"
	}
	is16Bit := s.Type.Bits() == 16
	// Other families are made for one large and aligned matrix of few rows, in the layout of a linear layer.
	isLinearLayer := is16Bit && s.Transposes() == "nt" && s.Batch == 1

	switch {
	case is16Bit && slices.ContainsFunc([]gemm.Layout{s.A(), s.B(), s.C()}, isUnaligned):
	case min(s.M, s.N) <= fewRows && !isLinearLayer:
	case sums(s) <= smallOutput && s.K >= longK && (!isLinearLayer || s.K > longKOfLinearLayer*max(s.M, s.N)):
	default:
		return "it is for unaligned rows, for few rows, and for a small output with a long K"
	}
	return ""
}

// isUnaligned reports whether some row of a matrix starts or ends inside a vector.
func isUnaligned(l gemm.Layout) bool {
	// The bitwise OR of some numbers is a multiple of a power of two only if all of them are.
	return (l.Cols|l.LD|l.Stride)*l.Type.Size()%vectorBytes != 0
}
