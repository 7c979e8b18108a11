package cache

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	bolt "go.etcd.io/bbolt"

	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/testkit"
)

var ok = testkit.OK

func decision(m int) Decision {
	return Decision{
		Key: Key{Device: "Test GPU/sm90/132", Shape: gemm.Shape{M: m, N: 2, K: 3, Type: gemm.BF16}.Canonical()},
		Entrants: []Entrant{
			{Family: "a", Name: "x", Params: `{"p":1}`, Outcome: Finalist, Micros: 1.5, Spread: 0.1, Samples: 15},
			{Family: "b", Default: true, Outcome: Wrong, Reason: "it is off"},
		},
		Families: map[string]string{"a": "1", "b": "2"},
		Method:   Method{Effort: "normal", CutShortAt: time.Second},
		Date:     time.Unix(1e9, 0).UTC(),
	}
}

func Example() {
	c := InMemory()
	key := Key{Device: "a GPU", Shape: gemm.Shape{M: 1, N: 2, K: 3, Type: gemm.BF16}}
	winner := Entrant{Family: "simt", Name: "32x32", Outcome: Finalist, Micros: 2, Samples: 15}
	if err := c.Put(context.Background(), Decision{Key: key, Entrants: []Entrant{winner}}); err != nil {
		panic(err)
	}
	d, found, err := c.Get(key)
	fmt.Println(d.Winner().FullName(), found, err)
	// Output: simt/32x32 true <nil>
}

func open(t *testing.T, path string) *Cache {
	t.Helper()
	c, err := Open(path)
	ok(t, err)
	return c
}

// filled returns a new database with decisions for M from 1 to n.
func filled(t *testing.T, n int) string {
	path := filepath.Join(t.TempDir(), "new", "test.db")
	c := open(t, path)
	for m := range n {
		ok(t, c.Put(t.Context(), decision(m+1)))
	}
	return path
}

func tamper(t *testing.T, path string, f func(*bolt.Tx) error) {
	db, err := bolt.Open(path, 0o600, nil)
	ok(t, err)
	ok(t, errors.Join(db.Update(f), db.Close()))
}

func TestADecisionSurvivesWholeAndIsReplacedInPlace(t *testing.T) {
	path, want := filled(t, 2), decision(2)
	want.Entrants[0].Micros = 9
	ok(t, open(t, path).Put(t.Context(), want))

	c := open(t, path)
	all, err := c.All()
	if ok(t, err); !cmp.Equal(all, []Decision{decision(1), want}) {
		t.Errorf("got %+v", all)
	}
	if _, found, _ := c.Get(Key{Device: "Another GPU/sm90/132", Shape: want.Shape}); found {
		t.Error("another model's decision was served")
	}
}

func TestReadingCreatesNothing(t *testing.T) {
	dir := t.TempDir()
	c := open(t, filepath.Join(dir, "sub", "test.db"))
	ok(t, errors.Join(c.Refresh(t.Context(), decision(1).Key), c.Flush(t.Context())))
	if made, _ := os.ReadDir(dir); len(made) > 0 {
		t.Errorf("found %v", made)
	}
}

func TestRefreshFindsAnotherWritersDecision(t *testing.T) {
	path, d := filled(t, 0), decision(1)
	reader := open(t, path)
	ok(t, open(t, path).Put(t.Context(), d))
	ok(t, reader.Refresh(t.Context(), d.Key))
	if _, found, err := reader.Get(d.Key); !found {
		t.Errorf("not found: %v", err)
	}
}

func TestWritersThatCreateTheFileAtOnceLoseNothing(t *testing.T) {
	path := filled(t, 0)
	errs := make([]error, 8)
	var wg sync.WaitGroup
	for i := range errs {
		c := open(t, path)
		wg.Go(func() { errs[i] = c.Put(t.Context(), decision(i+1)) })
	}
	wg.Wait()
	ok(t, errors.Join(errs...))
	files, _ := os.ReadDir(filepath.Dir(path))
	if all, err := open(t, path).All(); len(all) != len(errs) || len(files) != 1 {
		t.Errorf("got %d decisions in %v (%v)", len(all), files, err)
	}
}

func TestALockedFileIsWaitedForBrieflyAndTheWriteKept(t *testing.T) {
	defer func(was time.Duration) { lockWait = was }(lockWait)
	lockWait = 100 * time.Millisecond
	path := filled(t, 1)
	c := open(t, path)
	holder, err := bolt.Open(path, 0o600, nil)
	ok(t, err)
	testkit.Is(t, c.Put(t.Context(), decision(2)), ErrBusy, path)
	lockWait = time.Hour
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	testkit.Is(t, c.Flush(cancelled), context.Canceled)
	ok(t, holder.Close())
	ok(t, c.Flush(t.Context()))
	if all, _ := open(t, path).All(); len(all) != 2 {
		t.Errorf("got %v", all)
	}
}

func TestABadFileIsRefusedAndLeftAlone(t *testing.T) {
	edit := func(f func([]byte) []byte) func(*testing.T, string) {
		return func(t *testing.T, path string) {
			data, err := os.ReadFile(path)
			ok(t, errors.Join(err, os.WriteFile(path, f(data), 0o600)))
		}
	}
	inside := func(f func(*bolt.Tx) error) func(*testing.T, string) {
		return func(t *testing.T, path string) { tamper(t, path, f) }
	}
	for name, test := range map[string]struct {
		spoil func(*testing.T, string)
		want  error
		says  string
	}{
		"empty": {edit(func([]byte) []byte { return nil }), ErrForeign, "empty"},
		"text":  {edit(func([]byte) []byte { return []byte("m,n,k\n1,2,3\n") }), ErrForeign, "no bbolt header"},
		"cut":   {edit(func(b []byte) []byte { return b[:3*os.Getpagesize()] }), ErrCorrupt, "bytes"},
		"flipped": {
			edit(func(b []byte) []byte { return bytes.ReplaceAll(b, []byte(`"us":1.5`), []byte(`"us":1.7`)) }), ErrCorrupt, "checksum",
		},
		"foreign": {inside(func(tx *bolt.Tx) error { return tx.DeleteBucket(metaBucket) }), ErrForeign, "another program's"},
		"newer":   {inside(func(tx *bolt.Tx) error { return tx.Bucket(metaBucket).Put(formatKey, []byte("2")) }), ErrForeign, `format is "2"`},
		"a record lost": {inside(func(tx *bolt.Tx) error {
			return tx.Bucket(decisionBucket).Delete([]byte(decision(1).encode()))
		}), ErrCorrupt, "holds 19 decisions"},
	} {
		t.Run(name, func(t *testing.T) {
			path := filled(t, 20)
			earlier := open(t, path)
			test.spoil(t, path)
			before, _ := os.ReadFile(path)
			_, err := Open(path)
			testkit.Is(t, err, test.want, path, test.says)
			if errors.Is(err, ErrForeign) {
				testkit.Is(t, earlier.Put(t.Context(), decision(21)), ErrForeign)
			}
			if after, _ := os.ReadFile(path); !bytes.Equal(before, after) {
				t.Error("the file changed")
			}
		})
	}
	_, err := Open(t.TempDir())
	testkit.Is(t, err, ErrForeign, "not a regular file")
}

func TestACutAnywhereIsAnErrorOrLosesNothing(t *testing.T) {
	data, err := os.ReadFile(filled(t, 20))
	ok(t, err)
	path := filepath.Join(t.TempDir(), "cut.db")
	for size := 0; size < len(data); size += 1000 {
		ok(t, os.WriteFile(path, data[:size], 0o600))
		c, err := Open(path)
		if err != nil && !errors.Is(err, ErrCorrupt) && !errors.Is(err, ErrForeign) || err == nil && len(c.records) != 20 {
			t.Errorf("cut to %d bytes: %v", size, err)
		}
	}
}

func TestALinkToAMissingFileCreatesIt(t *testing.T) {
	dir := t.TempDir()
	if err := os.Symlink(filepath.Join("far", "real.db"), filepath.Join(dir, "link.db")); err != nil {
		t.Skip(err)
	}
	ok(t, open(t, filepath.Join(dir, "link.db")).Put(t.Context(), decision(1)))
	if all, err := open(t, filepath.Join(dir, "far", "real.db")).All(); len(all) != 1 {
		t.Errorf("got %v, %v", all, err)
	}
}
