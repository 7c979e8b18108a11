package autotune

import (
	"io/fs"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/host"
	"github.com/gemmtune/gemmtune/internal/lookup"
	"github.com/gemmtune/gemmtune/internal/store"
	"github.com/gemmtune/gemmtune/internal/testkit/shippedtest"
)

func fromVersionZero(d *cache.Decision) { d.Families["cpu"] = "0" }

func TestFeaturesCountOnlyTheStaleShapesThatWouldMissHere(t *testing.T) {
	readOnly := database(t,
		hostDecision(withM(small, 1), fromVersionZero),
		hostDecision(withM(small, 2), fromVersionZero),  // also stale in the engine's own database
		hostDecision(withM(small, 4), fromVersionZero),  // fresh in the engine's own database
		hostDecision(withM(small, 15), fromVersionZero), // can borrow from M=16
		hostDecision(withM(small, 32), fromVersionZero, func(d *cache.Decision) { d.Device = "GPU/sm90/132" }),
		hostDecision(withM(small, 64), fromVersionZero, func(d *cache.Decision) { d.Variant = "warm-cache" }),
	)
	own := database(t,
		hostDecision(withM(small, 2), fromVersionZero),
		hostDecision(withM(small, 4)),
		hostDecision(withM(small, 16)),
		hostDecision(withM(small, 128), func(d *cache.Decision) { d.Method.Effort = "quick" }),
	)

	for noBorrow, want := range map[bool][]int{false: {1, 2, 128}, true: {1, 2, 15, 128}} {
		e := open(t, host.Open(), Options{DB: own, ReadOnly: []string{readOnly}, NoBorrow: noBorrow})
		var got []int
		for _, shape := range e.StaleShapes() {
			got = append(got, shape.M)
		}
		slices.Sort(got)
		stale := e.Features().Stale
		if !slices.Equal(got, want) || stale.Shapes != len(want) || stale.Reason != "cpu was version 0, and is now 1" {
			t.Errorf("with NoBorrow=%v, got M=%v and %+v, want M=%v", noBorrow, got, stale, want)
		}
	}
}

func TestAShapeIsNoLongerStaleOnceItIsTuned(t *testing.T) {
	e := open(t, host.Open(), Options{DB: tempDB(t), ReadOnly: []string{database(t, hostDecision(small, fromVersionZero))}})
	const want = "stale decisions for 1 shape (cpu was version 0, and is now 1); to tune them again, run: tune run --stale "
	if got := e.Features().Stale.String(); !strings.HasPrefix(got, want) {
		t.Errorf("got %q", got)
	}
	settled(t, e, e.StaleShapes()[0])
	if got := e.Features().Stale; got != (Staleness{}) {
		t.Errorf("after tuning, got %+v", got)
	}
}

// inquisitive is a caller's family that offers nothing, and calls a function whenever it is asked.
type inquisitive struct {
	forOneM
	onOffer func()
}

func (f inquisitive) Offer(gemm.Shape) ([]candidates.Candidate, error) {
	f.onOffer()
	return nil, nil
}

func TestOnlyTheFirstCallOfFeaturesSearchesTheDatabases(t *testing.T) {
	var e *Engine
	offers := 0
	family := inquisitive{forOneM{version: "1"}, func() {
		offers++
		e.Features() // this must neither wait for the search that called it, nor start another
	}}
	e = open(t, host.Open(), Options{DB: database(t, hostDecision(small)), Families: []candidates.Family{family}})
	inOpen := offers
	e.Features()
	inFirstCall := offers
	e.Features()
	if inOpen != 0 || inFirstCall != 1 || offers != 1 {
		t.Errorf("the decision was judged %d times by Open, then %d, and then %d", inOpen, inFirstCall, offers)
	}
}

func TestNoCommandIsAdvisedThatCouldNotHelp(t *testing.T) {
	stale := []string{database(t, hostDecision(small, fromVersionZero))}
	for name, o := range map[string]Options{
		"in memory": {ReadOnly: stale},
		"families":  {ReadOnly: stale, DB: tempDB(t), Families: []candidates.Family{onlyForM(1, "1")}},
		"embedded":  {ReadOnly: stale, DB: tempDB(t), ReadOnlyFS: []fs.FS{fstest.MapFS{}}},
	} {
		if got := open(t, host.Open(), o).Features().Stale; got.Shapes != 1 || got.Command != "" {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestTheCommandHasOnlyTheOptionsThatDifferFromItsDefaults(t *testing.T) {
	for want, o := range map[string]Options{
		"tune run --stale": {Device: "cuda:0"},
		`GEMMTUNE_FROZEN=0 GEMMTUNE_ALIASES='GPU A=GPU B' tune run --stale --device cuda:1 --db '/it'\''s.db'`: {
			Device: "cuda:1", DB: "/it's.db", Frozen: true, Aliases: map[string]string{"GPU A": "GPU B"},
		},
		"tune run --stale --cublaslt off --exclude '*_pdl' --shape-budget 2s --max-workspace -1": {
			Device: "cuda:0", CuBLASLt: Off, Exclude: []string{"*_pdl"}, Budget: 2 * time.Second, MaxWorkspace: NoWorkspace,
		},
	} {
		if got := o.tuneCommandLine(); got != want {
			t.Errorf("got %s\nwant %s", got, want)
		}
	}
}

func TestTheLoadedCuBLASLtIsNamedOnlyIfThereIsOne(t *testing.T) {
	const (
		other = "7f00-7f01 r-xp 00000000 08:01 11   /lib/libcublas.so.13\n7f01-7f02 rw-p 00000000 00:00 0\n"
		pip   = "7f02-7f03 r-xp 00000000 08:01 12   /my env/lib/libcublasLt.so.13\n"
		conda = "7f03-7f04 r-xp 00000000 08:01 13   /conda/libcublasLt.so.12.9.1.4\n"
	)
	for mappings, want := range map[string]string{
		other: "", other + pip + pip: "/my env/lib/libcublasLt.so.13", conda: "/conda/libcublasLt.so.12.9.1.4", pip + conda: "",
	} {
		if got := loadedCuBLASLt(mappings); got != want {
			t.Errorf("%q gave %q, want %q", mappings, got, want)
		}
	}
}

// finderUnder returns a finder of one GPU model's decisions, on a machine with some version of cuBLASLt.
func finderUnder(t testing.TB, db *store.DB, version string) lookup.Finder {
	families, err := lookup.FamiliesOf(db.Devices()[0], map[string]string{"cublaslt": version})
	ok(t, err)
	finder := lookup.Finder{Layers: []*store.DB{db}, Models: db.Devices()}
	finder.Requirements = lookup.Requirements{
		Families: families,
		Effort:   Normal.String(),
		Excludes: func(cache.Entrant) bool { return false },
	}
	return finder
}

func TestAnotherPatchOfCuBLASLtMakesEveryShippedShapeThatItRacedStale(t *testing.T) {
	databases, err := store.LoadFS(store.Shipped(""))
	ok(t, err)
	for _, db := range databases {
		db := shippedtest.Relabelled(t, db)
		decisions, err := db.All()
		ok(t, err)
		raced := decisions[0].Families["cublaslt"]
		for version, want := range map[string]int{raced: 0, raced + "1": len(shippedtest.RacedByCuBLASLt(decisions))} {
			if got := findStale(finderUnder(t, db, version), true); len(got) != want {
				t.Errorf("%s under %s has %d stale shapes, want %d: %s", db.Path(), version, len(got), want, commonestReason(got))
			}
		}
	}
}

// BenchmarkFindStale times what the first call of Features does with the H100's shipped decisions, under the version
// of cuBLASLt that raced them and under another.
func BenchmarkFindStale(b *testing.B) {
	for _, version := range []string{"13.1.0", "12.9.1"} {
		b.Run(version, func(b *testing.B) {
			databases, err := store.IndexFS(store.Shipped("NVIDIA H100 80GB HBM3/sm90/132"))
			ok(b, err)
			finder := finderUnder(b, databases[0], version)
			for b.Loop() {
				b.ReportMetric(float64(len(findStale(finder, true))), "stale-shapes")
			}
		})
	}
}
