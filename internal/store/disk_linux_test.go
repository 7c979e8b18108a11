package store

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/internal/testkit"
)

func TestAFullDiskHarmsNothingAndTheWriteIsKept(t *testing.T) {
	eachForm(t, func(t *testing.T, name string) {
		if !testkit.Alone(t) { // since the limit is the process's
			return
		}
		path := filled(t, name, 3)
		db := open(t, path)
		var limit syscall.Rlimit
		ok(t, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &limit))
		ok(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: 500, Max: limit.Max}))
		err := db.Put(t.Context(), decision(4))
		ok(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &limit))
		files, _ := os.ReadDir(filepath.Dir(path))
		if kept := open(t, path).Len(); err == nil || kept != 3 || db.Len() != 4 || len(files) != 1 {
			t.Errorf("got %v, with %d decisions in %v", err, kept, files)
		}
		ok(t, db.Flush(t.Context()))
		if open(t, path).Len() != 4 {
			t.Error("the decision was lost")
		}
	})
}

func TestAFIFOIsRefusedWithoutWaiting(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "test.db")
	ok(t, syscall.Mkfifo(path, 0o600))
	_, openErr := Open(path)
	_, loadErr := LoadFS(os.DirFS(dir))
	if !errors.Is(openErr, cache.ErrForeign) || !errors.Is(loadErr, cache.ErrForeign) {
		t.Errorf("got %v and %v", openErr, loadErr)
	}
}
