package workload

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gemmtune/gemmtune/gemm"
)

// fullDisk is a writer that fails once it has taken some number of bytes.
type fullDisk struct{ room int }

func (d fullDisk) Write(p []byte) (int, error) {
	if len(p) > d.room {
		return d.room, errors.New("no space left on device")
	}
	return len(p), nil
}

func missed(m, count int) Item {
	return Item{Shape: gemm.Shape{M: m, N: 8, K: 8, Type: gemm.BF16}, Count: count}
}

func TestAFailedWriteLeavesOnlyTheUnfinishedRowsToRetry(t *testing.T) {
	firstEnd := len(MissHeader) + len(MissRow(missed(1, 10))) + 1
	for room, want := range map[int][]int{
		0: {10, 20}, firstEnd - 1: {10, 20}, firstEnd: {0, 20}, firstEnd + 5: {0, 20}, 1000: {10, 20},
	} {
		items := []Item{missed(1, 10), missed(2, 20)}
		err := writeRows(fullDisk{room}, MissHeader, items)
		if got := []int{items[0].Count, items[1].Count}; !slices.Equal(got, want) || (err == nil) != (room == 1000) {
			t.Errorf("with room for %d bytes, got the counts %v and %v, want %v", room, got, err, want)
		}
	}
}

func TestAFailedWriteCountsAnFP8RowAsFinishedWithoutTheHeaderAfterIt(t *testing.T) {
	fp8 := Item{Shape: gemm.Shape{M: 1, N: 8, K: 8, Type: gemm.E4M3}, Count: 10}
	rowEnd := len(FP8Columns.MissHeader()) + len(MissRow(fp8)) + 1
	for room, want := range map[int][]int{rowEnd - 1: {10, 20}, rowEnd: {0, 20}, rowEnd + len(MissHeader): {0, 20}} {
		items := []Item{fp8, missed(2, 20)}
		err := writeRows(fullDisk{room}, "", items)
		if got := []int{items[0].Count, items[1].Count}; !slices.Equal(got, want) || err == nil {
			t.Errorf("with room for %d bytes, got the counts %v and %v, want %v", room, got, err, want)
		}
	}
}

func TestAppendLeavesAnyOtherFileAlone(t *testing.T) {
	for _, text := range []string{"m,n,k\n1,2,3\n", "notes", "x" + MissHeader, DenseColumns.Header()} {
		path := filepath.Join(t.TempDir(), "other.csv")
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		err := Append(path, []Item{missed(1, 1)})
		after, _ := os.ReadFile(path)
		if err == nil || !strings.Contains(err.Error(), "something other") || string(after) != text {
			t.Errorf("%q became %q, with the error %v", text, after, err)
		}
	}
}
