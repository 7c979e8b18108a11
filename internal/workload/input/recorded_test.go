package input

import (
	"strings"
	"testing"

	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/testkit"
	"github.com/gemmtune/gemmtune/internal/workload"
)

func TestAMissFileCountsAsRecordedHoweverItWasSaved(t *testing.T) {
	item := workload.Item{Shape: gemm.Shape{M: 4, N: 8, K: 8, Type: gemm.F16}.Canonical(), Count: 1}
	misses := workload.MissHeader + workload.MissRow(item) + "\n"
	for text, want := range map[string]bool{
		misses:                                   true,
		"\ufeff" + misses:                        true,
		strings.ReplaceAll(misses, "\n", "\r\n"): true,
		workload.MissHeader[:7] + misses:         true, // after a torn header
		"m,n,k\n4,8,8\n":                         false,
	} {
		result, err := Read(strings.NewReader(text), Options{})
		testkit.OK(t, err)
		if result.Recorded != want {
			t.Errorf("%q is recorded: %t", text, result.Recorded)
		}
	}
}
