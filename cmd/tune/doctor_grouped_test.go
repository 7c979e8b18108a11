package main

import (
	"strings"
	"testing"

	"github.com/gemmtune/gemmtune/autotune"
	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/testkit"
)

type groupedFamily struct{ candidates.Family }

func (groupedFamily) Kinds() []candidates.Kind { return []candidates.Kind{candidates.Grouped} }

func TestDoctorSaysWhichGroupedShapesRunOnTensorCores(t *testing.T) {
	writesNothing := groupedFamily{candidates.Single("idle", "1", func(gemm.Shape) (candidates.Kernel, error) {
		return candidates.Kernel{Launch: func(*device.Stream, device.Operands, device.Buffer) error { return nil }}, nil
	})}
	for _, test := range []struct {
		leastBits              int // of the types that are accelerated
		families               []candidates.Family
		status, detail, advice string
	}{
		{8, nil, statusOK, ": bf16, f16, e4m3 with row scales, e4m3 with block scales", ""},
		{16, nil, statusOK, ": bf16, f16", "in e4m3 with row scales or e4m3 with block scales"},
		{32, nil, statusMissing, "no grouped GEMM", "still run"},
		{16, []candidates.Family{writesNothing}, statusBroken, "groups=4: idle: wrong result", trialAdvice},
	} {
		engine, err := autotune.Open(withoutDatabases(autotune.Options{Device: device.Host, Families: test.families}))
		testkit.OK(t, err)
		f := examineGrouped(t.Context(), "grouped", engine, func(s gemm.Shape) bool { return s.Type.Bits() >= test.leastBits })
		testkit.OK(t, engine.Close())

		adviceMatches := strings.Contains(f.Advice, test.advice) && (f.Advice == "") == (test.advice == "")
		if f.Status != test.status || !strings.Contains(f.Detail, test.detail) || !adviceMatches {
			t.Errorf("%+v: got %+v", test, f)
		}
	}
}
