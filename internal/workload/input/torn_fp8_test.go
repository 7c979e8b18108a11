package input

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gemmtune/gemmtune/internal/workload"
)

var (
	blockMiss = missOf("16x256x384:e4m3:nt:scale_a=1x128:scale_b=128x128", 345)
	rowMiss   = missOf("24x8x8:e5m2:nt:type_b=e4m3:scale_b=row", 67)
)

func TestTheFirstReleaseCanShareAFileThatHasFP8Misses(t *testing.T) {
	path := filepath.Join(t.TempDir(), "misses.csv")
	text := appended(t, path, "", blockMiss)
	if want := workload.MissHeader + workload.FP8Columns.MissHeader() + missRows(blockMiss) + workload.MissHeader; text != want {
		t.Errorf("got %q, want %q", text, want)
	}

	// The first release checks the first line, and then adds its rows at the end.
	text = appended(t, path, text+missRows(plainMiss), rowMiss) + missRows(batchedMiss)
	want := []workload.Item{blockMiss, plainMiss, rowMiss, batchedMiss}
	expectMisses(t, text, want, false)

	// A spreadsheet's copy is no miss file any more, so its headers alone must explain it.
	expectMisses(t, strings.ReplaceAll(text, ",", ";"), want, false)
}

// eachFP8Cut calls test with every start of an append of FP8 misses to a file, the items whose rows that start has
// whole, and whether it ends inside a line.
func eachFP8Cut(test func(start string, whole []workload.Item, insideLine bool)) {
	before := workload.MissHeader + missRows(firstMiss)
	text := before + workload.FP8Columns.MissHeader() + missRows(blockMiss, rowMiss) + workload.MissHeader
	for cut := len(before); cut <= len(text); cut++ {
		start := text[:cut]
		isLost := func(it workload.Item) bool { return !strings.Contains(start, missRows(it)) }
		test(start, slices.DeleteFunc([]workload.Item{firstMiss, blockMiss, rowMiss}, isLost), !strings.HasSuffix(start, "\n"))
	}
}

func TestEveryWholeRowIsReadAfterAWriteOfFP8MissesIsTorn(t *testing.T) {
	path := filepath.Join(t.TempDir(), "misses.csv")
	later := missOf("8x8x8:e4m3:scale_a=row", 2)
	eachFP8Cut(func(start string, whole []workload.Item, insideLine bool) {
		whole = slices.Clip(whole)
		expectMisses(t, appended(t, path, start, interleavedMiss), append(whole, interleavedMiss), insideLine)
		expectMisses(t, appended(t, path, start, later), append(whole, later), insideLine)

		// The first release, and a writer that could not lock the file, add no mark.
		expectMisses(t, start+missRows(plainMiss, batchedMiss), append(whole, plainMiss, batchedMiss), insideLine)
		expectMisses(t, start+workload.FP8Columns.MissHeader()+missRows(later), append(whole, later), insideLine)
	})
}

func TestATornFP8RowIsNeverReadWithOtherScales(t *testing.T) {
	eachFP8Cut(func(start string, whole []workload.Item, _ bool) {
		for _, it := range []workload.Item{blockMiss, rowMiss} {
			if strings.HasSuffix(start, workload.MissRow(it)) { // only the line ending is lost
				whole = append(whole, it)
			}
		}
		lastLine := start[strings.LastIndexByte(start, '\n')+1:]
		isWhole := []string{"", denseHeader.line, missHeaders[workload.FP8Columns].line, workload.MissRow(blockMiss), workload.MissRow(rowMiss)}
		expectMisses(t, start, whole, !slices.Contains(isWhole, lastLine))
	})
}

func TestAFileThatIsTornBeforeItsFirstFP8ShapeIsEmpty(t *testing.T) {
	text := workload.MissHeader + workload.FP8Columns.MissHeader() + workload.MissRow(blockMiss)
	for cut := 1; cut < len(text); cut++ {
		expectMisses(t, text[:cut], nil, true)
	}
}

func TestEditedFP8RowsOfAMissFileFollowTheRulesOfAList(t *testing.T) {
	start := workload.MissHeader + workload.FP8Columns.MissHeader()
	expect(t, read(t, start+"2,3,4,,fp8,,,,,,,,,,,5,,row,\n"), "2x3x4:e4m3:nn:scale_a=row ×5")
	expectErrors(t, map[string]string{
		start + "2,3,4,,fp8,,,,,,,,,,,5\n":        "line 3: the row has 16 cells, and the header has 19",
		workload.MissHeader + missRows(blockMiss): "line 2: the row has 19 cells, and the header has 16",
	})
}
