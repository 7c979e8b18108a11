package input

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gemmtune/gemmtune/internal/workload"
)

var fusedMisses = []workload.Item{
	missOf("16x64x32:bf16:nt:epilogue=bias_swiglu", 345),
	missOf("216x8x8:batch=3:stride_a=broadcast:epilogue=swiglu", 1),
	missOf("24x8x8:f16:epilogue=bias_silu", 67),
}

func TestEveryWholeRowIsReadAfterAWriteOfFusedMissesIsTorn(t *testing.T) {
	path := filepath.Join(t.TempDir(), "misses.csv")
	laterMisses := []workload.Item{missOf("128x32x8:nt:epilogue=swiglu", 2), missOf("112x8x8:batch=2:stride_a=broadcast:epilogue=swiglu", 3)}
	text := workload.MissHeader + missRows(fusedMisses...)
	for cut := len(workload.MissHeader); cut <= len(text); cut++ {
		start := text[:cut]
		whole := slices.Clip(fusedMisses[:strings.Count(start, "\n")-1])
		insideRow := !strings.HasSuffix(start, "\n")
		for _, later := range laterMisses {
			expectMisses(t, appended(t, path, start, later), append(whole, later), insideRow)
			expectMisses(t, start+missRows(later), append(whole, later), insideRow) // a writer that adds no mark
		}
	}
}

func TestATornEpilogueIsNeverReadAsAShorterOne(t *testing.T) {
	row := workload.MissRow(fusedMisses[0])
	for cut := strings.Index(row, "bias"); cut <= strings.LastIndex(row, ","); cut++ {
		expectMisses(t, workload.MissHeader+missRows(plainMiss)+row[:cut], []workload.Item{plainMiss}, true)
	}
}
