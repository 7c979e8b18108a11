package store

import (
	"archive/zip"
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/testkit"
)

var ok = testkit.OK

func decision(m int) cache.Decision {
	return cache.Decision{
		Key: cache.Key{Device: "Test GPU/sm90/132", Shape: gemm.Shape{M: m, N: 2, K: 3, Type: gemm.BF16}.Canonical()},
		Entrants: []cache.Entrant{
			{Family: "a", Name: "x", Params: `{"p":1}`, Outcome: cache.Finalist, Micros: 1.5, Spread: 0.1, Samples: 15},
			{Family: "b", Default: true, Outcome: cache.Wrong, Reason: "it is off"},
		},
		Families: map[string]string{"a": "1", "b": "2"},
		Method:   cache.Method{Effort: "normal", CutShortAt: time.Second},
		Date:     time.Unix(1e9, 0).UTC(),
	}
}

func idOf(d cache.Decision) string { return identityOf(d).id() }

func Example() {
	db := InMemory()
	key := cache.Key{Device: "a GPU", Shape: gemm.Shape{M: 1, N: 2, K: 3, Type: gemm.BF16}}
	winner := cache.Entrant{Family: "simt", Name: "32x32", Outcome: cache.Finalist, Micros: 2, Samples: 15}
	if err := db.Put(context.Background(), cache.Decision{Key: key, Entrants: []cache.Entrant{winner}}); err != nil {
		panic(err)
	}
	found, err := db.Get(key)
	fmt.Println(found[0].Winner().FullName(), err)
	// Output: simt/32x32 <nil>
}

func open(t testing.TB, path string) *DB {
	t.Helper()
	db, err := Open(path)
	ok(t, err)
	return db
}

func holding(t testing.TB, decisions ...cache.Decision) *DB {
	db := InMemory()
	for _, d := range decisions {
		ok(t, db.Put(t.Context(), d))
	}
	return db
}

func all(t *testing.T, db *DB) []cache.Decision {
	t.Helper()
	decisions, err := db.All()
	ok(t, err)
	return decisions
}

// filled returns a new database with decisions for M from 1 to n.
func filled(t *testing.T, name string, n int) string {
	path := filepath.Join(t.TempDir(), "new", name)
	db := open(t, path)
	for m := range n {
		ok(t, db.Put(t.Context(), decision(m+1)))
	}
	return path
}

func eachForm(t *testing.T, test func(t *testing.T, name string)) {
	for _, name := range []string{"test.db", "test.jsonl"} {
		t.Run(name, func(t *testing.T) { test(t, name) })
	}
}

func TestADecisionSurvivesWholeAndIsReplacedInPlace(t *testing.T) {
	eachForm(t, func(t *testing.T, name string) {
		path, want := filled(t, name, 2), decision(2)
		want.Entrants[0].Micros = 9
		ok(t, open(t, path).Put(t.Context(), want))

		db := open(t, path)
		if got := all(t, db); !cmp.Equal(got, []cache.Decision{decision(1), want}) {
			t.Errorf("got %+v", got)
		}
		if found, _ := db.Get(cache.Key{Device: "Another GPU/sm90/132", Shape: want.Shape}); len(found) > 0 {
			t.Error("another model's decision was served")
		}
	})
}

func TestAKeyHasADecisionForEachSetOfVersions(t *testing.T) {
	old, upgraded, elsewhere := decision(1), decision(1), decision(7)
	upgraded.Families["a"] = "2"
	upgraded.Date = old.Date.Add(time.Hour)
	elsewhere.Device = "Test GPU 2/sm90/114"
	db := holding(t, old, upgraded, decision(10), elsewhere)
	if got, err := db.Get(old.Key); !cmp.Equal(got, []cache.Decision{upgraded, old}) {
		t.Errorf("got %+v, %v", got, err)
	}
	shapes, models := db.ShapesOfKind(old.Key), db.Devices()
	if len(shapes) != 2 || !cmp.Equal(models, []string{elsewhere.Device, old.Device}) {
		t.Errorf("got the shapes %v and the models %q", shapes, models)
	}
}

func TestWhatCouldNotBeReadBackIsNotStored(t *testing.T) {
	for says, spoil := range map[string]func(*cache.Decision){
		"has a |":         func(d *cache.Decision) { d.Variant = "a|b" },
		"no timed winner": func(d *cache.Decision) { d.Entrants = d.Entrants[1:] },
		"impossible time": func(d *cache.Decision) { d.Entrants[0].Micros = -1 },
		"too large":       func(d *cache.Decision) { d.Entrants[0].Params = strings.Repeat("x", maxRecordBytes) },
	} {
		d, db := decision(1), InMemory()
		spoil(&d)
		if err := db.Put(t.Context(), d); err == nil || !strings.Contains(err.Error(), says) || db.Len() > 0 {
			t.Errorf("got %v, want %q", err, says)
		}
	}
}

func TestReadingCreatesNothing(t *testing.T) {
	dir := t.TempDir()
	db := open(t, filepath.Join(dir, "sub", "test.db"))
	ok(t, errors.Join(db.Refresh(t.Context()), db.Flush(t.Context())))
	if made, _ := os.ReadDir(dir); len(made) > 0 {
		t.Errorf("found %v", made)
	}
}

func TestRefreshFindsOtherWritersDecisionsHoweverOldTheFileWas(t *testing.T) {
	path := filled(t, "test.db", 1)
	ok(t, os.Chtimes(path, time.Time{}, time.Now().Add(-time.Hour)))
	reader := open(t, path)
	for m := 2; m < 5; m++ {
		ok(t, open(t, path).Put(t.Context(), decision(m)))
		ok(t, reader.Refresh(t.Context()))
		if reader.Len() != m {
			t.Errorf("it has %d of %d", reader.Len(), m)
		}
	}
}

func TestALockedFileIsReadAtOnceAndItsWriteIsKept(t *testing.T) {
	defer func(was time.Duration) { lockTimeout = was }(lockTimeout)
	lockTimeout = 100 * time.Millisecond
	path := filled(t, "test.db", 1)
	holder, err := openFile(t.Context(), path, os.O_RDWR)
	ok(t, errors.Join(err, lock(t.Context(), holder, exclusive)))
	db := open(t, path)
	testkit.Is(t, db.Put(t.Context(), decision(2)), cache.ErrBusy, path)
	lockTimeout = time.Hour
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	testkit.Is(t, db.Flush(cancelled), context.Canceled)
	ok(t, db.Refresh(t.Context()))
	if db.Len() != 2 {
		t.Error("the unsaved decision is not served")
	}
	ok(t, errors.Join(holder.Close(), db.Flush(t.Context())))
	if got := all(t, open(t, path)); len(got) != 2 {
		t.Errorf("got %v", got)
	}
}

func TestAFolderOrAFileSystemGivesItsGoodDatabasesAndNamesTheRest(t *testing.T) {
	files := fstest.MapFS{"b/cut.db": {Data: []byte("x")}, ".hidden/x.db": {}, "notes.txt": {}}
	for n, name := range []string{"a.jsonl", "b/z.db"} {
		data, err := os.ReadFile(filled(t, filepath.Base(name), n+1))
		ok(t, err)
		files[name] = &fstest.MapFile{Data: data}
	}
	dir := t.TempDir()
	ok(t, os.CopyFS(dir, files))
	var zipped bytes.Buffer // whose files cannot seek
	archive := zip.NewWriter(&zipped)
	ok(t, errors.Join(archive.AddFS(files), archive.Close()))
	unzipped, err := zip.NewReader(bytes.NewReader(zipped.Bytes()), int64(zipped.Len()))
	ok(t, err)
	for name, load := range map[string]func() ([]*DB, error){
		"folder": func() ([]*DB, error) { return Load(dir) },
		"map":    func() ([]*DB, error) { return LoadFS(files) },
		"zip":    func() ([]*DB, error) { return LoadFS(unzipped) },
	} {
		got, err := load()
		testkit.Is(t, err, cache.ErrForeign, "cut.db")
		gotBoth := len(got) == 2 && got[0].Len() == 1 && got[1].Len() == 2
		if !gotBoth || strings.Contains(err.Error(), "hidden") {
			t.Errorf("%s: got %v, %v", name, got, err)
		}
	}
	_, err = LoadFS(Shipped(""))
	ok(t, err)
}

func TestALinkToAMissingFileCreatesIt(t *testing.T) {
	dir := t.TempDir()
	_ = os.Symlink(filepath.Join("far", "real.db"), filepath.Join(dir, "link.db"))
	if _, err := os.Readlink(filepath.Join(dir, "link.db")); err != nil { // Wine reports success, and makes no link
		t.Skip(err)
	}
	ok(t, open(t, filepath.Join(dir, "link.db")).Put(t.Context(), decision(1)))
	if all, err := open(t, filepath.Join(dir, "far", "real.db")).All(); len(all) != 1 {
		t.Errorf("got %v, %v", all, err)
	}
}

func TestAProposalGivesWayOnlyToWhatPassesItsTest(t *testing.T) {
	eachForm(t, func(t *testing.T, name string) {
		path := filled(t, name, 2)
		db := open(t, path)
		late := []cache.Decision{decision(1), decision(2), decision(3)}
		for i := range late {
			late[i].Seconds = 9
			ok(t, db.Propose(t.Context(), late[i], func(held cache.Decision) bool { return held.Shape.M != 2 }))
		}
		for _, got := range []*DB{db, open(t, path)} {
			if diff := cmp.Diff([]cache.Decision{decision(1), late[1], late[2]}, all(t, got)); diff != "" {
				t.Error(diff)
			}
		}
	})
}
