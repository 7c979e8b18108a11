package store

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"testing/fstest"

	"github.com/google/go-cmp/cmp"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/internal/testkit"
)

// oddlyNamed returns a folder with one database, whose names and versions look like the JSON around them.
func oddlyNamed(t *testing.T) fs.FS {
	folder := t.TempDir()
	db := open(t, filepath.Join(folder, "odd.jsonl"))
	for i, text := range []string{"", "}", `"families":{}`, `,"entrants":`} {
		d := decision(i + 1)
		d.Variant = text
		d.Families["b"] = text
		d.Entrants[1].Reason = text
		ok(t, db.Put(t.Context(), d))
	}
	return os.DirFS(folder)
}

func TestAnIndexHoldsWhatALoadDoes(t *testing.T) {
	for _, files := range []fs.FS{Shipped(""), os.DirFS("testdata"), oddlyNamed(t)} {
		loaded, err := LoadFS(files)
		ok(t, err)
		indexed, err := IndexFS(files)
		ok(t, err)
		if len(indexed) != len(loaded) || len(loaded) == 0 {
			t.Fatalf("%d databases were indexed, and %d loaded", len(indexed), len(loaded))
		}

		for i := range loaded {
			want, err := loaded[i].All()
			ok(t, err)
			got, err := indexed[i].All()
			ok(t, err)
			if diff := cmp.Diff(want, got); diff != "" {
				t.Errorf("%s: %s", loaded[i].Path(), diff)
			}
		}
	}
}

func TestAnIndexFindsDamageOnlyInTheDecisionThatIsAskedFor(t *testing.T) {
	text, err := os.ReadFile(filled(t, "test.jsonl", 2))
	ok(t, err)
	damaged := bytes.Replace(text, []byte(`"outcome"`), []byte(`"outcame"`), 1)
	indexed, err := IndexFS(fstest.MapFS{"test.jsonl": {Data: damaged}})
	ok(t, err)

	_, err = indexed[0].Get(decision(1).Key)
	testkit.Is(t, err, cache.ErrCorrupt, "checksum")
	if found, err := indexed[0].Get(decision(2).Key); len(found) != 1 || err != nil {
		t.Errorf("got %v, %v", found, err)
	}
}

func BenchmarkShipped(b *testing.B) {
	for name, read := range map[string]func(fs.FS) ([]*DB, error){"load": LoadFS, "index": IndexFS} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				_, err := read(Shipped("NVIDIA H100 80GB HBM3/sm90/132"))
				ok(b, err)
			}
		})
	}
}
