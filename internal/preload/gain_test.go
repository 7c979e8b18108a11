package preload

import (
	"math"
	"testing"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/cuda"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/sm"
)

func timed(family, name string, micros, graphMicros float64) cache.Entrant {
	return cache.Entrant{Family: family, Name: name, Outcome: cache.Finalist, Micros: micros, GraphMicros: graphMicros, Samples: 15}
}

func TestAWinnerIsServedOnlyWhereItRepaysTheHostsCost(t *testing.T) {
	byDefault := timed("cublaslt", "first", 20, 18)
	byDefault.Default = true
	untimedDefault := cache.Entrant{Family: "cublaslt", Name: "first", Default: true}
	ownDefault := timed("simt", "tile", 20, 18)
	ownDefault.Default = true

	saves := func(micros float64) verdict { return verdict{savedMicros: micros} }
	none, small, unknown := verdict{reason: reasonNoGain}, verdict{reason: reasonSmallGain}, verdict{reason: reasonNoBaseline}
	for name, c := range map[string]struct {
		runs, byDefault  cache.Entrant
		firstChoice      float64
		workspace        int
		fastAccumulation bool
		eager, captured  verdict
	}{
		"our kernel":               {runs: timed("hopper", "a", 19, 15), byDefault: byDefault, eager: saves(1), captured: saves(3)},
		"another algorithm":        {runs: timed("cublaslt", "b", 19, 17), byDefault: byDefault, eager: small, captured: saves(1)},
		"a workspace":              {runs: timed("hopper", "a", 15, 13), byDefault: byDefault, workspace: 1, eager: small, captured: saves(5)},
		"a tie in a graph":         {runs: timed("hopper", "a", 17, 18), byDefault: byDefault, eager: saves(3), captured: none},
		"no time in a graph":       {runs: timed("hopper", "a", 17, 0), byDefault: byDefault, eager: saves(3), captured: saves(3)},
		"the default":              {runs: byDefault, byDefault: byDefault, eager: none, captured: none},
		"a borrower's default":     {runs: untimedDefault, byDefault: byDefault, eager: none, captured: none},
		"a faster, inexact choice": {runs: timed("hopper", "a", 17, 15), byDefault: byDefault, firstChoice: 16, eager: none, captured: none},
		"a slower, inexact choice": {runs: byDefault, byDefault: byDefault, firstChoice: 25, eager: saves(5), captured: saves(5)},
		"fast accumulation":        {runs: timed("hopper", "a", 18, 16), byDefault: byDefault, fastAccumulation: true, eager: none, captured: none},
		"a race without cuBLASLt":  {runs: timed("hopper", "a", 1, 1), byDefault: ownDefault, eager: unknown, captured: unknown},
		"a default that never ran": {runs: timed("hopper", "a", 1, 1), byDefault: untimedDefault, eager: unknown, captured: unknown},
	} {
		t.Run(name, func(t *testing.T) {
			d := cache.Decision{Entrants: []cache.Entrant{c.byDefault, c.runs}, FirstChoiceMicros: c.firstChoice}
			eager, captured := weigh(d, c.runs, c.workspace, c.fastAccumulation)
			for _, pair := range [][2]verdict{{eager, c.eager}, {captured, c.captured}} {
				if got, want := pair[0], pair[1]; got.reason != want.reason || math.Abs(got.savedMicros-want.savedMicros) > 1e-9 {
					t.Errorf("got %+v and %+v, want %+v and %+v", eager, captured, c.eager, c.captured)
				}
			}
		})
	}
}

func TestABorrowedWayOfRealigningHasItsLendersGain(t *testing.T) {
	byDefault := timed("cublaslt", "first", 900, 0)
	byDefault.Default = true
	d := cache.Decision{Entrants: []cache.Entrant{timed("realign", "ends+cublaslt:theirs", 300, 0), byDefault}}
	eager, _ := weigh(d, cache.Entrant{Family: "realign", Name: "ends+cublaslt:ours"}, 1<<20, false)
	if eager != (verdict{savedMicros: 600}) {
		t.Errorf("got %+v", eager)
	}
}

func TestACallThatAllowsF16IsLeftToCuBLASWhereThatIsFaster(t *testing.T) {
	gpu := func(name string, major int) cuda.Properties {
		return cuda.Properties{Name: name, Capability: sm.Capability{Major: major}}
	}
	h100, v100, rtx := gpu("NVIDIA H100", 9), gpu("Tesla V100", 7), gpu("NVIDIA GeForce RTX 4090", 8)
	halfSums, tensorOp := Call{ComputeType: computeF16}, Call{ComputeType: computeF32, Algorithm: algorithmTensorOp}
	for _, c := range []struct {
		call Call
		t    gemm.Type
		gpu  cuda.Properties
		want bool
	}{
		{halfSums, gemm.F16, rtx, true}, {halfSums, gemm.F16, h100, false},
		{tensorOp, gemm.F32, v100, true}, {tensorOp, gemm.F32, h100, false}, {tensorOp, gemm.F16, v100, false},
	} {
		if got := cuBLASMayUseF16(c.call, gemm.Shape{Type: c.t}, c.gpu); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}
