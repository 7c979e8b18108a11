package report

import (
	"slices"

	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/workload"
)

// roof is the best rates a second that any winner reached. A database holds no peak rates of the hardware.
type roof struct {
	Types        string
	Bytes, FLOPs float64
}

// sameRate names the types that the hardware multiplies at one rate.
func sameRate(t gemm.Type) string {
	if t == gemm.BF16 || t == gemm.F16 {
		return "bf16 and f16"
	}
	return t.String()
}

func perSecond(amount, micros float64) float64 { return amount / micros * 1e6 }

// intensity returns a shape's FLOPs a byte.
func intensity(s gemm.Shape) float64 { return s.FLOPs() / workload.LeastBytes(s) }

// roofs returns one for each rate of arithmetic. Memory is the same for all types, so they share the best bandwidth.
func roofs(rows []Row) (all []roof) {
	var bytes float64
	for _, r := range rows {
		bytes = max(bytes, perSecond(workload.LeastBytes(r.Shape), r.After))
	}
	for _, r := range rows {
		types := sameRate(r.Shape.Type)
		i := slices.IndexFunc(all, func(held roof) bool { return held.Types == types })
		if i < 0 {
			i, all = len(all), append(all, roof{Types: types, Bytes: bytes})
		}
		all[i].FLOPs = max(all[i].FLOPs, perSecond(r.Shape.FLOPs(), r.After))
	}
	return all
}

// at returns the FLOPs a second that the roof allows at an intensity.
func (r roof) at(intensity float64) float64 { return min(r.FLOPs, r.Bytes*intensity) }

// ridge returns the intensity at which memory ceases to be the limit.
func (r roof) ridge() float64 { return r.FLOPs / r.Bytes }
