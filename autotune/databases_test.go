package autotune

import (
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rs/zerolog"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/host"
	"github.com/gemmtune/gemmtune/internal/lookup"
	"github.com/gemmtune/gemmtune/internal/store"
	"github.com/gemmtune/gemmtune/internal/testkit"
)

func TestEachLayerIsLookedInBeforeTheNext(t *testing.T) {
	// Layer i has the first i+1 shapes, and a later date than the layers before it. Seconds identifies the layer.
	var paths []string
	for i := range 5 {
		var decisions []cache.Decision
		for m := range i + 1 {
			decisions = append(decisions, hostDecision(withM(small, 1<<m), func(d *cache.Decision) {
				d.Seconds = float64(i)
				d.Date = d.Date.AddDate(i, 0, 0)
			}))
		}
		paths = append(paths, database(t, decisions...))
	}
	defer func(was func(string) fs.FS) { shipped = was }(shipped)
	shipped = func(string) fs.FS { return os.DirFS(filepath.Dir(paths[4])) }
	t.Setenv("GEMMTUNE_READ_ONLY", paths[1]+string(filepath.ListSeparator)+filepath.Dir(paths[2]))
	o := Options{Device: device.Host, DB: paths[0], ReadOnlyFS: []fs.FS{os.DirFS(filepath.Dir(paths[3]))}, OnMiss: Fail}
	e, err := Open(o)
	ok(t, errors.Join(err, e.DatabaseError()))
	defer e.Close()
	for i, want := range []Source{Cached, Shipped, Shipped, Shipped, Shipped} {
		plan := dispatch(t, e, withM(small, 1<<i))
		if plan.Source() != want || plan.Decision().Seconds != float64(i) || !strings.HasSuffix(paths[i], plan.Database()) {
			t.Errorf("shape %d is %s, from layer %g in %s", i, plan.Source(), plan.Decision().Seconds, plan.Database())
		}
	}
	_, err = open(t, host.Open(), o).Dispatch(withM(small, 1<<4)) // with NoShipped
	testkit.Is(t, err, ErrMiss)
}

func TestAnotherModelsDecisionServesOnlyItsAliases(t *testing.T) {
	_, arch := lookup.SplitModel(host.Open().Info().Model)
	other := "Twin/" + arch + "/999"
	o := Options{DB: database(t, hostDecision(small, func(d *cache.Decision) { d.Device = other })), OnMiss: Fail}
	e := open(t, host.Open(), o)
	_, err := e.Dispatch(small)
	testkit.Is(t, err, ErrMiss, "it is for "+other)
	if all, err := e.Decisions(); len(all) != 1 || !strings.Contains(all[0].Objection, other) {
		t.Errorf("got %+v, %v", all, err)
	}
	t.Setenv("GEMMTUNE_ALIASES", "NVIDIA H200=NVIDIA H100 80GB HBM3, host=twin")
	if plan := dispatch(t, open(t, host.Open(), o), small); plan.Decision().Device != other || plan.Winner() != "cpu/dot" {
		t.Errorf("got %+v", plan.Decision())
	}
}

func TestABadDatabaseIsReportedOnceAndLeftAloneAndTheOthersServe(t *testing.T) {
	bad := tempDB(t)
	good := database(t, hostDecision(small))
	ok(t, os.WriteFile(bad, []byte("my notes"), 0o600))
	var log bytes.Buffer
	e, err := Open(Options{
		Device:   device.Host,
		Effort:   Quick,
		DB:       bad,
		ReadOnly: []string{bad + ".missing", good},
		Logger:   new(zerolog.New(&log).Level(zerolog.WarnLevel)),
	})
	ok(t, err)
	testkit.Is(t, e.DatabaseError(), cache.ErrForeign, bad, ".missing")
	if dispatch(t, e, small).Source() != Shipped || settled(t, e, withM(small, 1)).Source() != Tuned {
		t.Error("the sources are wrong")
	}
	testkit.Is(t, e.Close(), cache.ErrForeign, bad)
	if text, _ := os.ReadFile(bad); string(text) != "my notes" || strings.Count(log.String(), "not a gemmtune database") != 1 {
		t.Errorf("the file holds %q, and the log is %s", text, &log)
	}
}

func TestWithNoHomeDecisionsAreKeptInMemory(t *testing.T) {
	for _, name := range []string{"GEMMTUNE_DB", "HOME", "XDG_CACHE_HOME", "LocalAppData"} {
		t.Setenv(name, "")
	}
	var log bytes.Buffer
	e, err := Open(Options{Device: device.Host, Effort: Quick, Logger: new(zerolog.New(&log))})
	ok(t, err)
	dispatch(t, e, small)
	ok(t, e.Close())
	if strings.Count(log.String(), "set GEMMTUNE_DB") != 1 {
		t.Errorf("the log is %s", &log)
	}
}

func TestTheVersionsKnownWithoutADeviceMatchThoseOfAnOpenEngine(t *testing.T) {
	testkit.EachDevice(t, func(t *testing.T, dev device.Device) {
		described, err := lookup.FamiliesOf(dev.Info().Model, nil)
		ok(t, err)
		if got, want := described.Versions(), open(t, dev, Options{CuBLASLt: Off}).Features().Families; !maps.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	})
}

// outputs returns a line for each shape, and for the shape one row smaller, which borrows from it. A line has the
// winner and a checksum of its result.
func outputs(t *testing.T, e *Engine, shapes []gemm.Shape) (text string) {
	for _, shape := range shapes {
		for _, m := range []int{shape.M, shape.M - 1} {
			plan := dispatch(t, e, withM(shape, m))
			values := multiply(t, plan, 0, 1, 0).Values
			checksum := crc32.ChecksumIEEE(fmt.Append(nil, values))
			text += fmt.Sprintf("%v %s %08x\n", plan.Shape(), plan.Winner(), checksum)
		}
	}
	return text
}

func TestAnExportServesANewProcessWithNoRaceAndTheSameBits(t *testing.T) {
	shapes := []gemm.Shape{
		{M: 8, N: 768, K: 1024, Type: gemm.BF16, TransB: true},
		{M: 192, N: 256, K: 320, Type: gemm.F16},
		{M: 128, N: 251, K: 203, Type: gemm.BF16},
	}
	testkit.EachDevice(t, func(t *testing.T, dev device.Device) {
		if isChild := os.Getenv("GEMMTUNE_FROZEN") != ""; isChild {
			e, err := Shared()
			ok(t, err)
			fmt.Printf("%s%+v from %s\n", outputs(t, e, shapes), e.Stats(), dispatch(t, e, shapes[0]).Source())
			return
		}

		effort := Normal
		if dev.Info().Address == device.Host {
			effort = Quick
		}
		e := open(t, dev, Options{Effort: effort})
		dir := t.TempDir()
		for _, shape := range shapes {
			d := settled(t, e, shape).Decision()
			d.Method.Effort = Normal.String()
			ok(t, e.databases.Writable.Put(t.Context(), d))
		}
		want := outputs(t, e, shapes) + "{Hits:6 Misses:0 Races:0 RaceTime:0s} from shipped\n"
		for _, name := range []string{"export.db", "export.jsonl"} {
			export := filepath.Join(dir, name)
			ok(t, store.Rewrite(t.Context(), export, func(*store.DB) (*store.DB, error) { return e.databases.Writable, nil }))
			ok(t, os.Chmod(export, 0o444))

			child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
			child.Env = append(os.Environ(), "GEMMTUNE_FROZEN=1", "GEMMTUNE_ON_MISS=fail", "GEMMTUNE_READ_ONLY="+export,
				"GEMMTUNE_DEVICE="+dev.Info().Address, "GEMMTUNE_DB="+filepath.Join(dir, "own.db"))
			if got, err := child.CombinedOutput(); err != nil || !strings.Contains(string(got), want) {
				t.Errorf("%s gave %v:\n%s\nwant\n%s", name, err, got, want)
			}
		}
		if files, _ := os.ReadDir(dir); len(files) != 2 {
			t.Errorf("a frozen engine wrote: %v", files)
		}
		t.Log(want)
	})
}
