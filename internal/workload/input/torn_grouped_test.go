package input

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gemmtune/gemmtune/internal/testkit"
	"github.com/gemmtune/gemmtune/internal/workload"
)

var (
	expertsMiss    = missOf("16x8x8:bf16:nt:groups=128", 345)
	fp8ExpertsMiss = missOf("24x8x8:e4m3:nt:scale_b=row:groups=16", 67)
)

func TestEachRunOfMissesLiesUnderItsOwnHeader(t *testing.T) {
	path := filepath.Join(t.TempDir(), "misses.csv")
	items := []workload.Item{expertsMiss, fp8ExpertsMiss, blockMiss, plainMiss, missOf("8x8x8:tn:groups=2", 1)}
	testkit.OK(t, workload.Append(path, items))
	text, err := os.ReadFile(path)
	testkit.OK(t, err)

	dense, fp8, grouped := workload.MissHeader, workload.FP8Columns.MissHeader(), workload.GroupedColumns.MissHeader()
	want := dense + grouped + missRows(items[:2]...) + fp8 + missRows(items[2]) + dense + missRows(items[3]) +
		grouped + missRows(items[4]) + dense
	if string(text) != want {
		t.Errorf("got %q, want %q", text, want)
	}
	expectMisses(t, want, items, false)
}

// eachGroupedCut calls test with every start of an append of grouped misses to a file, the items whose rows that start
// has whole, and whether it ends inside a line.
func eachGroupedCut(test func(start string, whole []workload.Item, insideLine bool)) {
	before := workload.MissHeader + workload.FP8Columns.MissHeader() + missRows(blockMiss)
	text := before + workload.GroupedColumns.MissHeader() + missRows(expertsMiss, fp8ExpertsMiss) + workload.MissHeader
	for cut := len(before); cut <= len(text); cut++ {
		start := text[:cut]
		isLost := func(it workload.Item) bool { return !strings.Contains(start, missRows(it)) }
		whole := slices.DeleteFunc([]workload.Item{blockMiss, expertsMiss, fp8ExpertsMiss}, isLost)
		test(start, slices.Clip(whole), !strings.HasSuffix(start, "\n"))
	}
}

func TestEveryWholeRowIsReadAfterAWriteOfGroupedMissesIsTorn(t *testing.T) {
	path := filepath.Join(t.TempDir(), "misses.csv")
	laterGrouped := missOf("8x8x8:groups=3", 2)
	eachGroupedCut(func(start string, whole []workload.Item, insideLine bool) {
		for _, later := range []workload.Item{interleavedMiss, rowMiss, laterGrouped} {
			expectMisses(t, appended(t, path, start, later), append(whole, later), insideLine)
		}

		// The first release, and a writer that could not lock the file, add no mark.
		expectMisses(t, start+missRows(plainMiss, batchedMiss), append(whole, plainMiss, batchedMiss), insideLine)
		expectMisses(t, start+workload.GroupedColumns.MissHeader()+missRows(laterGrouped), append(whole, laterGrouped), insideLine)
	})
}

func TestATornGroupedRowIsNeverReadAsDenseOrWithFewerGroups(t *testing.T) {
	eachGroupedCut(func(start string, whole []workload.Item, insideLine bool) {
		endsInHeader := slices.ContainsFunc(missHeaders[:], func(h missHeader) bool { return strings.HasSuffix(start, h.line) })
		expectMisses(t, start, whole, insideLine && !endsInHeader)
	})
}

func TestAFileThatIsTornBeforeItsFirstGroupedShapeIsEmpty(t *testing.T) {
	text := workload.MissHeader + workload.GroupedColumns.MissHeader() + workload.MissRow(expertsMiss)
	for cut := 1; cut <= len(text); cut++ {
		expectMisses(t, text[:cut], nil, true)
	}
}
