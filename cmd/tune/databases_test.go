package main

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/internal/testkit"
)

// readDecisions returns all the decisions in the database that a --db flag names.
func readDecisions(flag string) ([]cache.Decision, error) {
	db, err := readDB(flag)
	if err != nil {
		return nil, err
	}
	return db.All()
}

func TestEveryToolKeepsLaterKindsOfShape(t *testing.T) {
	const (
		dense = "../../internal/store/testdata/format1.db"
		mixed = "../../internal/store/testdata/format2.db" // seven decisions and two of later kinds, all for the host
		note  = "2 decisions for shapes that need a later gemmtune"
	)
	dir := t.TempDir()
	db, export := filepath.Join(dir, "all.db"), filepath.Join(dir, "export.jsonl")
	tune := func(wantStatus int, wantLog string, args ...string) (output string) {
		t.Helper()
		var out, log bytes.Buffer
		status := execute(t.Context(), args, console{nil, &out, &log})
		if status != wantStatus || !strings.Contains(log.String(), wantLog) {
			t.Fatalf("tune %q: exit status %d:\n%s%s", args, status, &log, &out)
		}
		return out.String()
	}
	wantExport := func(header string, laterKinds int) {
		t.Helper()
		data, err := os.ReadFile(export)
		testkit.OK(t, err)
		if !bytes.Contains(data, []byte(header)) || bytes.Count(data, []byte("unheard_of")) != laterKinds {
			t.Fatalf("want %s and %d of later kinds, got:\n%s", header, laterKinds, data)
		}
	}

	tune(exitDone, note, "merge", dense, mixed, "-o", db)
	tune(exitDone, note, "verify", "--db", db)
	if listed := tune(exitDone, note, "list", "--db", db, "--json"); strings.Count(listed, "\n") != 12 {
		t.Errorf("it lists:\n%s", listed)
	}

	tune(exitDone, note, "export", "--db", db, "--gpu=host", "--brief", "-o", export)
	wantExport(`"format":2,"count":9`, 2)

	tune(exitDone, note, "prune", "--db", export, "--gpu=host", "--dry-run")
	tune(exitDone, "Removed 7 decisions", "prune", "--db", export, "--gpu=host")
	wantExport(`"format":2,"count":2`, 2)

	tune(exitUsage, "has 2 decisions that the export would lose", "export", "--db", db, "--gpu=H200", "-o", export)
	wantExport(`"format":2,"count":2`, 2)
	tune(exitDone, "has 5 decisions", "export", "--db", db, "--gpu=H200", "-o", export, "--force")
	wantExport(`"format":1,"count":5`, 0)
}
