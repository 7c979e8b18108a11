//go:build unix

package journal

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/lookup"
	"github.com/gemmtune/gemmtune/internal/testkit"
	"github.com/gemmtune/gemmtune/internal/workload"
)

func linear(tokens int) gemm.Shape {
	return gemm.Shape{M: tokens, N: 4096, K: 4096, Type: gemm.BF16, TransB: true}.Canonical()
}

func missOf(tokens int, target Target) Entry {
	return Entry{Reason: "a miss", Cost: workload.EstimatedCost(linear(tokens)), Miss: Miss{Shape: linear(tokens), Target: target}}
}

func TestTheCountsOfAllProcessesAreAddedUp(t *testing.T) {
	folder := t.TempDir()
	want := Counts{}
	var writer *Writer
	for range 2 {
		var err error
		writer, err = NewWriter(folder)
		testkit.OK(t, err)
		const entries = pageBytes/counterBytes + 10 // more than one page holds
		for i := range entries {
			entry := missOf(1+i, Target{Model: "a \"model\"\n"})
			counter, err := writer.Counter(entry)
			testkit.OK(t, err)
			counter.Add(uint64(i % 3))
			want[entry] += i % 3
		}
	}
	maps.DeleteFunc(want, func(_ Entry, calls int) bool { return calls == 0 })

	// One process was killed while it wrote a line, and another before it wrote any.
	lines, err := os.ReadFile(writer.base + entriesSuffix)
	testkit.OK(t, err)
	testkit.OK(t, os.WriteFile(writer.base+entriesSuffix, append(lines, `{"reas`...), 0o600))
	_, err = NewWriter(folder)
	testkit.OK(t, err)

	got, err := Read(folder)
	testkit.OK(t, err)
	if !maps.Equal(got, want) {
		t.Errorf("read %d entries, which differ from the %d that were counted", len(got), len(want))
	}
}

func TestOldCountersOutliveTheFolder(t *testing.T) {
	folder := t.TempDir()
	writer, err := NewWriter(folder)
	testkit.OK(t, err)
	old, err := writer.Counter(Entry{})
	testkit.OK(t, err)
	testkit.OK(t, os.RemoveAll(folder))

	_, err = writer.Counter(Entry{Reason: "new"})
	testkit.Is(t, err, os.ErrNotExist)
	if again, err := writer.Counter(Entry{}); again != old || err != nil || old.Add(1) != 1 {
		t.Errorf("the old counter is lost: %v", err)
	}
}

func TestSummary(t *testing.T) {
	got := Counts{{SavedMicros: 2}: 10, {SavedMicros: 0.5}: 4, {Reason: "rare"}: 3, {Refused: true}: 5, missOf(1, Target{}): 2, missOf(2, Target{}): 2}.Summary()
	want := Summary{Served: 14, PassedOn: 7, Refused: 5, SavedMicros: 22, Reasons: []ReasonCount{{"a miss", 4}, {"rare", 3}}}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestCostlyShapesGetTheirOwnRacesAndTheRestShare(t *testing.T) {
	counts := Counts{missOf(3, Target{}): 100_000, missOf(5, Target{}): 200_000, {Reason: "no miss"}: 1}
	for tokens := 100; tokens <= 1000; tokens++ {
		counts[missOf(tokens, Target{})] = 1
	}
	shapes := counts.Work()[0].Shapes
	if !slices.Equal(shapes[:2], []gemm.Shape{linear(5), linear(3)}) || len(shapes) > 20 {
		t.Errorf("the races are %v", shapes)
	}
	for tokens := 100; tokens <= 1000; tokens++ {
		if !slices.ContainsFunc(shapes, func(raced gemm.Shape) bool { return lookup.Lends(raced, linear(tokens)) }) {
			t.Fatalf("no race serves %d tokens", tokens)
		}
	}
}

func TestABorrowerIsRacedOnlyIfItTakesMuchOfTheProgramsTime(t *testing.T) {
	often, seldom := missOf(3, Target{}), missOf(5, Target{})
	often.Miss.Borrows, seldom.Miss.Borrows = true, true
	if work := (Counts{often: 1000, seldom: 1}).Work(); len(work) != 1 || !slices.Equal(work[0].Shapes, []gemm.Shape{linear(3)}) {
		t.Errorf("the work is %v", work)
	}
	// Once the first shape has its own decision, its time still counts, so the tuning comes to an end.
	if work := (Counts{{Cost: often.Cost}: 1000, seldom: 1}).Work(); len(work) != 0 {
		t.Errorf("the work is %v", work)
	}
}

func TestWorkIsDividedByWhatMakesADecisionFresh(t *testing.T) {
	counts := Counts{
		missOf(1, Target{Model: "A", Address: "cuda:0"}):                      1,
		missOf(2, Target{Model: "A", Address: "cuda:0", VisibleDevices: "1"}): 1,
		missOf(3, Target{Model: "A", CuBLASLt: "12"}):                         1,
		missOf(4, Target{Model: "B", NoBorrow: true}):                         1000,
		missOf(100, Target{Model: "B", NoBorrow: true}):                       1,
		missOf(101, Target{Model: "B", NoBorrow: true}):                       1,
	}
	var got []string
	for _, work := range counts.Work() {
		got = append(got, fmt.Sprint(work.Target.Model, work.Target.CuBLASLt, ":", len(work.Shapes)))
	}
	if want := []string{"A:2", "A12:1", "B:3"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
