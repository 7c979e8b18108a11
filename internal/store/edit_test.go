package store

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/gemmtune/gemmtune/cache"
)

func save(t testing.TB, db *DB, name string) (path string, data []byte) {
	path = filepath.Join(t.TempDir(), name)
	ok(t, Rewrite(t.Context(), path, func(*DB) (*DB, error) { return db, nil }))
	data, err := os.ReadFile(path)
	ok(t, err)
	return path, data
}

func merge(t *testing.T, databases ...*DB) *DB {
	merged, err := Merge(databases...)
	ok(t, err)
	return merged
}

func TestAConflictIsSettledByEachRuleInTurn(t *testing.T) {
	// Each step gains on an earlier rule, and loses on the later ones.
	d := decision(1)
	d.Entrants[1].Outcome = cache.Excluded
	for i, improve := range []func(){
		func() { d.Seconds = 9 },
		func() { d.Date, d.Seconds = d.Date.Add(time.Hour), 0 },
		func() { d.Entrants[1].Outcome, d.Date = cache.Wrong, d.Date.Add(-time.Hour) },
		func() { d.Method.Effort, d.Entrants[1].Outcome = "exhaustive", cache.Excluded },
		func() { d.Method.Effort, d.Date = "of a later release", d.Date.Add(-time.Hour) },
		func() { d.Method = cache.Method{Effort: "normal", CutShortAt: time.Minute} },
		func() { d.Method = cache.Method{Effort: "quick"} },
	} {
		worse := holding(t, d)
		improve()
		for _, got := range []*DB{merge(t, worse, holding(t, d)), merge(t, holding(t, d), worse)} {
			if !cmp.Equal(all(t, got), []cache.Decision{d}) {
				t.Errorf("step %d: got %+v", i, all(t, got))
			}
		}
	}
}

func TestAMergeGivesTheSameBytesInAnyOrderAndKeepsEveryDeviceAndVersion(t *testing.T) {
	random, ids := rand.New(rand.NewPCG(5, 6)), map[string]bool{}
	databases := make([]*DB, 5)
	for i := range databases {
		databases[i] = InMemory()
		for range 20 {
			d := decision(1 + random.IntN(4))
			d.Device = fmt.Sprint("GPU ", random.IntN(3))
			d.Families["a"] = fmt.Sprint(random.IntN(3))
			d.Seconds = random.Float64()
			ids[idOf(d)] = true
			ok(t, databases[i].Put(t.Context(), d))
		}
	}
	eachForm(t, func(t *testing.T, name string) {
		path, want := save(t, merge(t, databases...), name)
		for range 5 {
			random.Shuffle(len(databases), func(i, j int) { databases[i], databases[j] = databases[j], databases[i] })
			merged := merge(t, databases[0], merge(t, databases[1:]...))
			if _, got := save(t, merged, name); !bytes.Equal(got, want) || open(t, path).Len() != len(ids) {
				t.Fatalf("the bytes differ, or it has %d of %d decisions", open(t, path).Len(), len(ids))
			}
		}
	})
}

func TestAFieldOfALaterReleaseSurvivesTheTools(t *testing.T) {
	r, err := encode(decision(1))
	_, text, decodeErr := r.decode()
	r, packErr := pack(append([]byte(`{"later":1,`), text[1:]...))
	ok(t, errors.Join(err, decodeErr, packErr))
	db, err := merge(t, newDB("", newTable([]record{r}))).Select(func(cache.Decision) bool { return true })
	ok(t, err)
	path, _ := save(t, db, "test.db")
	if _, lines := save(t, open(t, path), "test.jsonl"); !bytes.Contains(lines, []byte(`"later":1`)) {
		t.Errorf("got %s", lines)
	}
}

// The files of format 1 are never written again: every release must read them as they are.
func TestTheGoldenFilesOpenWhole(t *testing.T) {
	want, err := os.ReadFile("testdata/format1.jsonl")
	ok(t, err)
	for _, name := range []string{"testdata/format1.db", "testdata/format1.jsonl"} {
		// Decoding and encoding each decision shows that none of its fields has been forgotten.
		decisions := all(t, open(t, name))
		_, got := save(t, holding(t, decisions...), "again.jsonl")
		if diff := cmp.Diff(strings.Fields(string(want)), strings.Fields(string(got))); diff != "" || len(decisions) == 0 {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

// BenchmarkOpen reads databases of real decisions, under other shapes, that were filled in no order.
func BenchmarkOpen(b *testing.B) {
	golden, err := open(b, "testdata/format1.db").All()
	ok(b, err)
	for _, count := range []int{10_000, 100_000} {
		records := make([]record, count)
		for i := range records {
			d := golden[i%len(golden)]
			d.Shape = decision(1 + i).Shape
			records[i], err = encode(d)
			ok(b, err)
		}
		rand.New(rand.NewPCG(7, 8)).Shuffle(count, func(i, j int) { records[i], records[j] = records[j], records[i] })
		path := filepath.Join(b.TempDir(), "large.db")
		for batch := range slices.Chunk(records, count/20) {
			_, err := addRecords(b.Context(), path, func(*table) []record { return batch })
			ok(b, err)
		}
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				runtime.KeepAlive(open(b, path))
			}
		})
	}
}
