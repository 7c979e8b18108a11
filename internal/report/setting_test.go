package report

import (
	"maps"
	"testing"
	"time"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/gemm"
)

func TestAnUpgradesPageKeepsTheDecisionsThatTheUpgradeLeftFresh(t *testing.T) {
	small := gemm.Shape{M: 16, N: 4096, K: 4096, Type: gemm.BF16, TransB: true}.Canonical()
	large := gemm.Shape{M: 4096, N: 4096, K: 4096, Type: gemm.BF16, TransB: true}.Canonical()
	raced := func(shape gemm.Shape, skinny string, day int) cache.Decision {
		return cache.Decision{
			Key:      cache.Key{Device: "NVIDIA H100/sm90/132", Shape: shape},
			Families: map[string]string{"skinny": skinny},
			Date:     time.Time{}.AddDate(0, 0, day),
		}
	}
	settings := Settings([]cache.Decision{raced(small, "old", 1), raced(large, "old", 1), raced(small, "new", 2)}, nil)

	shown := settings[0]
	got := map[gemm.Shape]string{}
	for shape, d := range shown.Decisions {
		got[shape] = d.Families["skinny"]
	}
	if want := map[gemm.Shape]string{small: "new", large: "old"}; !maps.Equal(got, want) {
		t.Errorf("the page has %v, want %v", got, want)
	}
	if rest := LeftOut(settings, shown); len(rest) != 1 || len(rest[0].Decisions) != 1 || rest[0].Decisions[small].Shape != small {
		t.Errorf("it leaves out %v, want only the old decision for %v", rest, small)
	}
}
