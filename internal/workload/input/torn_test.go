package input

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/workload"
)

// missOf returns the item of a shape key.
func missOf(key string, count int) workload.Item {
	shape, err := gemm.Parse(key)
	if err != nil {
		panic(err)
	}
	return workload.Item{Shape: shape.Canonical(), Count: count}
}

var (
	firstMiss   = missOf("128x64x32:f16:nt:epilogue=bias_relu", 345)
	secondMiss  = missOf("24x8x0:f32:batch=2", 67)
	plainMiss   = missOf("16x4096x4096:bf16:nt", 12)
	batchedMiss = missOf("216x8x8:batch=3:stride_b=broadcast", 1)
	// The strides of an interleaved batch would suit any M.
	interleavedMiss = missOf("16x8x8:batch=4:ldc=32:stride_c=8", 1)
)

func missRows(items ...workload.Item) (text string) {
	for _, it := range items {
		text += workload.MissRow(it) + "\n"
	}
	return text
}

// eachCut calls test with every start of a miss file, the items whose rows that start has whole, and whether it ends
// inside a row.
func eachCut(test func(start string, whole []workload.Item, insideRow bool)) {
	items := []workload.Item{firstMiss, secondMiss}
	text := workload.MissHeader + missRows(items...)
	for cut := range len(text) + 1 {
		start := text[:cut]
		lines := strings.Count(start, "\n")
		test(start, slices.Clone(items[:max(lines-1, 0)]), lines > 0 && !strings.HasSuffix(start, "\n"))
	}
}

func expectMisses(t *testing.T, text string, want []workload.Item, wantWarning bool) {
	t.Helper()
	if got := read(t, text); !slices.Equal(got.Items, want) || (len(got.Notes) > 0) != wantWarning {
		t.Errorf("%q gave %v with the notes %q, want %v", text, got.Items, got.Notes, want)
	}
}

// appended returns what a file holds after an item is appended to it.
func appended(t *testing.T, path, text string, item workload.Item) string {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	if err := workload.Append(path, []workload.Item{item}); err != nil {
		t.Fatalf("%q: %v", text, err)
	}
	after, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(after)
}

func TestEveryWholeRowIsReadAfterAnAppendToATornFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "misses.csv")
	eachCut(func(start string, whole []workload.Item, insideRow bool) {
		text := appended(t, path, start, interleavedMiss)
		expectMisses(t, text, append(whole, interleavedMiss), insideRow)

		// The disk may still be full, so that this append is torn too, inside its mark or just after it.
		for extra := 1; insideRow && extra <= len(workload.TornMark)+3; extra++ {
			again := appended(t, path, text[:len(start)+extra], interleavedMiss)
			expectMisses(t, again, append(whole, interleavedMiss), true)
		}
	})
}

func TestAWholeRowStraightAfterATornOneIsRead(t *testing.T) {
	eachCut(func(start string, whole []workload.Item, insideRow bool) {
		if !strings.HasPrefix(start, workload.MissHeader) {
			return // the first release refuses to append after a torn header
		}
		expectMisses(t, start+missRows(plainMiss, batchedMiss), append(whole, plainMiss, batchedMiss), insideRow)
		expectMisses(t, start+missRows(batchedMiss), append(whole, batchedMiss), insideRow)
		for _, secondTear := range []string{"7", "7,8,9,1,bf1", "m,n,k,ba"} {
			expectMisses(t, start+secondTear+missRows(plainMiss), append(whole, plainMiss), true)
		}
	})
}

func TestAHeaderStraightAfterATornLineIsRead(t *testing.T) {
	path := filepath.Join(t.TempDir(), "misses.csv")
	eachCut(func(start string, whole []workload.Item, _ bool) {
		text := appended(t, path, start+workload.MissHeader+missRows(plainMiss), batchedMiss)
		torn := start != "" && !strings.HasSuffix(start, "\n")
		expectMisses(t, text, append(whole, plainMiss, batchedMiss), torn)
	})
}

func TestTwoWritersMayFinishOneTornHeader(t *testing.T) {
	for cut := 1; cut < len(workload.MissHeader)-1; cut++ {
		text := workload.MissHeader + missRows(plainMiss) + workload.MissHeader[cut:] + missRows(batchedMiss)
		expectMisses(t, text, []workload.Item{plainMiss, batchedMiss}, true)
	}
}

func TestATornLastRowIsReadOnlyIfItsShapeIsWhole(t *testing.T) {
	row := workload.MissRow(firstMiss)
	counts := map[string]int{"": 1, "3": 3, "34": 34, "345": 345}
	for cut := 1; cut <= len(row); cut++ {
		want := []workload.Item{plainMiss}
		if count, hasShape := strings.CutPrefix(row[:cut], strings.TrimSuffix(row, "345")); hasShape {
			want = append(want, workload.Item{Shape: firstMiss.Shape, Count: counts[count]})
		}
		expectMisses(t, workload.MissHeader+missRows(plainMiss)+row[:cut], want, true)
	}
}

func TestAFileThatIsTornBeforeItsFirstShapeIsEmpty(t *testing.T) {
	text := workload.MissHeader + withoutCount(workload.MissRow(firstMiss))
	for cut := 1; cut <= len(text); cut++ {
		expectMisses(t, text[:cut], nil, true)
	}
	expectMisses(t, text+workload.TornMark+"\n", nil, true)
}

func TestARowWhoseMCannotBeToldFromATornCountIsSkipped(t *testing.T) {
	text := workload.MissHeader + missRows(plainMiss) + workload.MissRow(firstMiss) + missRows(interleavedMiss)
	expect(t, read(t, text), "16x4096x4096:bf16:nt ×12",
		"skipped what a failed write left on 1 of its lines, the first being line 3: some misses may be lost")
}

func TestAnEditedMissFileReadsAsAnyList(t *testing.T) {
	edited := workload.MissHeader + "#" + missRows(plainMiss) + "2,3,4,,,,,,,,,,,,,5\n" +
		"32" + strings.TrimPrefix(missRows(plainMiss), "16") + "m,n,k\n5,6,7"
	expect(t, read(t, edited), "2x3x4:bf16:nn ×5", "32x4096x4096:bf16:nt ×12", "5x6x7:bf16:nn ×1")
}

func TestMistakesThatAreNotTearsStayErrors(t *testing.T) {
	expectErrors(t, map[string]string{
		workload.MissHeader + "16,4096\n" + missRows(plainMiss):                      "line 2: the row has 2 cells",
		workload.MissHeader + "qkv," + missRows(plainMiss):                           "line 2: the row has 17 cells",
		workload.MissHeader + strings.Replace(missRows(plainMiss), "bf16", "bf8", 1): "line 2: dtype",
		workload.MissHeader + "m,n,k\n1,2":                                           "line 3: the row has 2 cells",
		workload.DenseColumns.Header() + "a,b,16,4096":                               "line 2: the row has 4 cells",
		"m,n,k\n":    "no shapes that can be run",
		"m,n,k,ba\n": "ba",
		"m,n,k\n1,2": "line 2: the row has 2 cells",
		"m,n,k\n1,2,3" + workload.TornMark + "\n": "line 2: k",
	})
}
