package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/gemmtune/gemmtune/autotune"
	"github.com/gemmtune/gemmtune/gemm"
)

// groupedKinds are the kinds of GEMM in which checkpoints run their experts.
var groupedKinds = []struct {
	name  string
	shape gemm.Shape
}{
	{"bf16", gemm.Shape{Type: gemm.BF16}},
	{"f16", gemm.Shape{Type: gemm.F16}},
	{"e4m3 with row scales", gemm.Shape{Type: gemm.E4M3, ScaleA: gemm.PerRow, ScaleB: gemm.PerRow}},
	{"e4m3 with block scales", gemm.Shape{Type: gemm.E4M3, ScaleA: gemm.Block1x128, ScaleB: gemm.Block128x128}},
}

// examineGrouped reports which kinds of grouped GEMM run on tensor cores, after checking every candidate on a small
// shape of each of those.
func examineGrouped(ctx context.Context, subject string, engine *autotune.Engine, accelerates func(gemm.Shape) bool) finding {
	var fast, slow []string
	for _, kind := range groupedKinds {
		shape := kind.shape
		shape.M, shape.N, shape.K, shape.TransB, shape.Groups = 16, 256, 256, true, 4
		if !accelerates(shape) {
			slow = append(slow, kind.name)
			continue
		}
		fast = append(fast, kind.name)

		if _, err := checkCandidates(ctx, engine, shape); err != nil {
			return brokenFinding(subject, fmt.Errorf("%v: %w", shape, err), trialAdvice)
		}
	}

	if len(fast) == 0 {
		return missingFinding(subject, "no grouped GEMM runs on tensor cores", "Grouped shapes still run, but many times slower.")
	}
	f := okFinding(subject, "kinds that run on tensor cores: "+strings.Join(fast, ", "))
	if len(slow) > 0 {
		f.Advice = fmt.Sprintf("Grouped shapes in %s run on the SIMT kernel, which is many times slower.", strings.Join(slow, " or "))
	}
	return f
}
