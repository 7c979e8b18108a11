package autotune

import (
	"math/rand/v2"
	"testing"

	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/host"
	"github.com/gemmtune/gemmtune/internal/testkit"
)

func TestQuantizeGivesEachGroupItsOwnScales(t *testing.T) {
	testkit.EachDevice(t, func(t *testing.T, dev device.Device) {
		e, onHost := open(t, dev, quantizingOptions), open(t, host.Open(), quantizingOptions)
		random := rand.New(rand.NewPCG(3, 0))
		for _, sizes := range []gemm.Shape{
			{M: 5, N: 16, K: 24, Groups: 1},
			{M: 5, N: 16, K: 24, Groups: 7},
			{M: 37, N: 133, K: 199, Groups: 3},
			{M: 12, N: 136, K: 272, Groups: 3}, // on a GPU, a scale for each matrix takes two passes
			{M: 12, N: 130, K: 136, Groups: 2, LDB: 144, StrideB: 20001},
			{M: 9, N: 16, K: 24, Groups: 4, LDB: 96, StrideB: 24}, // the groups' matrices lie side by side
		} {
			sizes.Type = gemm.E4M3
			for _, s := range withEachScaling(sizes) {
				for _, s.TransB = range []bool{false, true} {
					t.Run(s.String(), func(t *testing.T) {
						for _, q := range []quantizable{quantizableA(s), quantizableB(s)} {
							checkQuantize(t, e, onHost, q, q.randomSource(random, gemm.BF16), gemm.BF16, skews{})
						}
					})
				}
			}
		}
	})
}
