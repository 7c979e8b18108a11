package main

import (
	"errors"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/gemmtune/gemmtune/autotune"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/bench"
	"github.com/gemmtune/gemmtune/internal/testkit"
	"github.com/gemmtune/gemmtune/internal/workload"
)

var (
	paddedResult = bench.Result{
		Plan: time.Microsecond, Default: 2 * time.Microsecond, DefaultAgain: 2 * time.Microsecond, HeuristicBest: 2 * time.Microsecond,
		Baseline: bench.BaselineNotes{Padding: "M is padded"},
	}
	loneResult    = bench.Result{Plan: time.Microsecond, Baseline: bench.BaselineNotes{Missing: errors.New("no kernel")}}
	groupedResult = bench.Result{
		Plan: 4 * time.Microsecond, Default: 40 * time.Microsecond, DefaultAgain: 44 * time.Microsecond, Floor: 3 * time.Microsecond,
		Baseline: bench.BaselineNotes{Missing: errors.New("no groups"), OwnDefault: "simt/32x32"},
	}
)

func TestBenchSaysWhereTheBaselineIsPaddedMissingOrReplaced(t *testing.T) {
	engine, err := autotune.Open(withoutDatabases(autotune.Options{Device: device.Host}))
	testkit.OK(t, err)
	defer engine.Close()
	plan, err := engine.DispatchUntimed(gemm.Shape{M: 1, N: 8, K: 16, Type: gemm.E4M3})
	testkit.OK(t, err)
	rows := []timing{
		newTiming(workload.Item{Name: "padded", Group: "first", Shape: plan.Shape()}, plan, paddedResult),
		newTiming(workload.Item{Name: "lone", Group: "second", Shape: plan.Shape()}, plan, loneResult),
		newTiming(workload.Item{Name: "experts", Group: "first", Shape: plan.Shape()}, plan, groupedResult),
	}

	var out strings.Builder
	testkit.OK(t, printTimings(console{out: &out}, rows, false))
	testkit.OK(t, printTimings(console{out: &out}, rows, true))
	for _, want := range []string{
		`^padded .* 2\.000× .*\(for cuBLASLt, M is padded\)$`,
		`^lone +1\.0( +-){5} .*\(no kernel\)$`,
		`^second +0 of 1( +-){4}$`,
		`^all +1 of 3( +2\.000×){3} `,
		`^experts +4\.0 +40\.0 +- +3\.0 +10\.000× +10\.0% .*\(DEFAULT is gemmtune's own, simt/32x32\)$`,
		`^first +1 of 2( +2\.000×){3} +0\.0%$`,
		`^first +1 +10\.000× +75\.0% +10\.000× +10\.0%$`,
		`"speedup":10,.*"default_missing":"no groups","own_default":"simt/32x32"}$`,
		`"speedup":2,.*"default_padding":"M is padded"}$`,
		`"speedup":0,"noise":0,.*"default_missing":"no kernel"}$`,
	} {
		if !regexp.MustCompile("(?m)" + want).MatchString(out.String()) {
			t.Errorf("no line matches %s in:\n%s", want, &out)
		}
	}
}

func TestAReplayCountsItsPaddedAndSkippedShapes(t *testing.T) {
	notes := []bench.BaselineNotes{loneResult.Baseline, paddedResult.Baseline, {}, loneResult.Baseline, groupedResult.Baseline}
	rows := newReplays("layer", bench.ReplayResult{Eager: paddedResult, Baselines: notes})
	if len(rows) != 1 || rows[0].Mode != "eager" || rows[0].PaddedShapes != 1 || rows[0].SkippedShapes != 2 || rows[0].OwnDefaultShapes != 1 {
		t.Errorf("got %+v", rows)
	}
	if rows := newReplays("layer", bench.ReplayResult{Baselines: notes[:1]}); len(rows) != 0 {
		t.Errorf("with no baseline, got %+v", rows)
	}
}
