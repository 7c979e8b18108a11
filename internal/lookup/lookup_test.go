package lookup

import (
	"flag"
	"os"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/store"
	"github.com/gemmtune/gemmtune/internal/testkit"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.checks", "2000")
	os.Exit(m.Run())
}

func parse(t *testing.T, key string) gemm.Shape {
	shape, err := gemm.Parse(key)
	testkit.OK(t, err)
	return shape.Canonical()
}

// versions are families that support every shape.
type versions map[string]string

func (v versions) Versions() map[string]string                         { return v }
func (v versions) Supports(family string, _ gemm.Shape) bool           { return v[family] != "" }
func (v versions) Unchanged(family, earlier string, _ gemm.Shape) bool { return v[family] == earlier }

func (v versions) Loads(cache.Entrant) bool { return true }

func needs(families versions) Requirements {
	return Requirements{Families: families, Effort: "normal", Excludes: func(cache.Entrant) bool { return false }}
}

func TestADecisionCutShortServesNoLargerBudget(t *testing.T) {
	d, n := cache.Decision{Method: cache.Method{Effort: "normal", CutShortAt: time.Second}}, needs(nil)
	for budget, holds := range map[time.Duration]bool{time.Millisecond: true, time.Second: true, time.Minute: false, 0: false} {
		if n.Budget = budget; (n.Staleness(d) == "") != holds {
			t.Errorf("with a budget of %v, the staleness is %q", budget, n.Staleness(d))
		}
	}
}

func TestAnUpgradeUnseatsOnlyWhatDependsOnIt(t *testing.T) {
	d := cache.Decision{Method: cache.Method{Effort: "normal"}, Families: map[string]string{"cublaslt": "12", "cutlass": "a", "realign": "b"}}
	for _, e := range [][2]string{{"realign", "starts+cublaslt:x"}, {"cublaslt", "x"}, {"realign", "ends+cutlass:y"}, {"cutlass", "y"}} {
		d.Entrants = append(d.Entrants, cache.Entrant{Family: e[0], Name: e[1], Samples: 1, Micros: float64(1 + len(d.Entrants))})
	}
	for _, test := range []struct {
		family, version, stale, first string
		standing                      int
	}{
		{"cublaslt", "13", "cublaslt was version 12, and is now 13", "realign/ends+cutlass:y", 2},
		{"realign", "c", "realign was version b, and is now c", "cublaslt/x", 2},
		{"mine", "1", "mine did not race", "realign/starts+cublaslt:x", 4},
		{"cublaslt", "12", "", "realign/starts+cublaslt:x", 4},
	} {
		families := d.Clone().Families
		families[test.family] = test.version
		n := needs(families)
		if got := n.Runnable(d); n.Staleness(d) != test.stale || len(got) != test.standing || got[0].FullName() != test.first {
			t.Errorf("%+v: got %q, %+v", test, n.Staleness(d), got)
		}
	}
}

func TestEachVersionOfAFleetFindsItsOwnDecision(t *testing.T) {
	db, key := store.InMemory(), cache.Key{Device: "GPU/sm90/1", Shape: parse(t, "1x1x1")}
	fleet := []map[string]string{{"own": "1"}, {"own": "1", "cublaslt": "12"}, {"own": "1", "cublaslt": "13"}}
	for i, families := range fleet {
		d := cache.Decision{Key: key, Families: families, Method: cache.Method{Effort: "normal"}, Date: time.Unix(int64(i), 0)}
		d.Entrants = []cache.Entrant{{Family: "own", Samples: 1 + i, Micros: 1}}
		testkit.OK(t, db.Put(t.Context(), d))
	}
	for i, families := range fleet {
		found, err := Finder{Requirements: needs(families), Layers: []*store.DB{db}, Models: []string{key.Device}}.Exact(key.Shape)
		if testkit.OK(t, err); !found[0].Fresh() || found[0].Winner().Samples != 1+i {
			t.Errorf("%v found %+v", families, found[0])
		}
	}
}

func TestAShapeLendsOnlyDownItsBucketsAndToItsLike(t *testing.T) {
	for key, want := range map[string]bool{
		"129x512x512:nt": true, "180x504x512:nt:lda=1024": true, "181x512x512:nt": false, "128x512x512:nt": false, "180x511x512:nt": false,
		"180x512x512:nt:ldb=513": false, "180x512x512:nn": false, "180x512x512:nt:batch=2": false, "180x512x512:nt:epilogue=bias": false,
	} {
		if Lends(parse(t, "180x512x512:nt"), parse(t, key)) != want {
			t.Errorf("%s: want %t", key, want)
		}
	}
}

func TestOnlyTheSizesThatVaryAreWidened(t *testing.T) {
	for _, test := range [][3]string{
		{"130x50257x700:nt", "129x50257x700:nt", "192x50257x700:nt"},
		{"300x300x64:nt:batch=12", "290x290x64:nt:batch=12", "320x319x64:nt:batch=12"},
		{"8x130x64:nn:ldb=4096:ldc=136", "8x129x64:nn", "8x191x64:nn:ldb=4096:ldc=192"},
		{"130x8x8:batch=3:stride_b=broadcast", "129x8x8:batch=3", "192x8x8:batch=3:stride_b=broadcast"},
	} {
		if got := Widen(parse(t, test[0]), parse(t, test[1])); got != parse(t, test[2]) {
			t.Errorf("%v: got %v", test, got)
		}
	}
}

func TestAWidenedShapeLendsAndIsWidenedNoFurther(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		size := rapid.IntRange(0, 300)
		s := gemm.Shape{Type: rapid.SampledFrom([]gemm.Type{gemm.BF16, gemm.F32}).Draw(t, "type"), TransA: rapid.Bool().Draw(t, "ta"), TransB: rapid.Bool().Draw(t, "tb")}
		s.M, s.N, s.K, s.Batch = 1+size.Draw(t, "m"), 1+size.Draw(t, "n"), size.Draw(t, "k"), 1+size.Draw(t, "batch")
		s.LDC = s.N + size.Draw(t, "padding")
		other := gemm.Shape{M: -1, N: -1, K: -1, Batch: -1}
		if wide := Widen(s.Canonical(), other); wide.Validate() != nil || !Lends(wide, s.Canonical()) || Widen(wide, other) != wide {
			t.Errorf("%v became %v", s, wide)
		}
	})
}

func TestTheLessWorkIsLeftTheMoreALenderMustHaveLed(t *testing.T) {
	d := cache.Decision{Key: cache.Key{Shape: parse(t, "192x512x512")}, Entrants: []cache.Entrant{{Micros: 100, Samples: 1}, {Micros: 115, Samples: 1, Default: true}}}
	if !WorthLending(d, d.Winner(), parse(t, "180x512x512")) || WorthLending(d, d.Winner(), parse(t, "130x512x512")) || WorthLending(d, d.Default(), d.Shape) {
		t.Error("a lead of 15% is lent too seldom or too often")
	}
}

func TestALeadOverAPoorDefaultAloneIsNotWorthLending(t *testing.T) {
	timed := func(family string, micros float64) cache.Entrant {
		return cache.Entrant{Family: family, Micros: micros, Samples: 1}
	}
	// On an H100, cuBLASLt's first choice is this poor at M = 448, but not at 394, where the lent kernel lost a third.
	lender, borrower := parse(t, "448x4096x4096:nt"), parse(t, "394x4096x4096:nt")
	own := timed("hopper", 24.5)
	for _, test := range []struct {
		name          string
		defaultFamily string
		familysBest   float64
		want          bool
	}{
		{"cuBLASLt has a kernel as fast as ours", "cublaslt", 24.1, false},
		{"all of cuBLASLt's kernels are slow", "cublaslt", 30, true},
		{"the default's family can lend its own best kernel", "cutlass", 24.1, true},
	} {
		poorDefault := timed(test.defaultFamily, 31.6)
		poorDefault.Default = true
		d := cache.Decision{
			Key:      cache.Key{Shape: lender},
			Entrants: []cache.Entrant{own, timed(test.defaultFamily, test.familysBest), poorDefault},
		}
		if got := WorthLending(d, own, borrower); got != test.want {
			t.Errorf("%s: got %v", test.name, got)
		}
	}
}

func TestDistanceCountsDoublings(t *testing.T) {
	from := parse(t, "8x64x64")
	for key, want := range map[string]float64{"8x64x64:lda=72": 0, "16x32x64": 2, "8x64x64:batch=8": 3} {
		if to := parse(t, key); Distance(from, to) != want || Distance(to, from) != want {
			t.Errorf("%s: got %v", key, Distance(from, to))
		}
	}
}

func TestOnlyShapesOfOneKindAreNear(t *testing.T) {
	db := store.InMemory()
	for _, key := range []string{"8x64x64:nt", "8x64x64:out=f32", "32x64x64", "16x64x64"} {
		d := cache.Decision{Key: cache.Key{Device: "GPU", Shape: parse(t, key)}, Entrants: []cache.Entrant{{Family: "own", Samples: 1, Micros: 1}}}
		testkit.OK(t, db.Put(t.Context(), d))
	}
	near := Finder{Layers: []*store.DB{db}, Models: []string{"GPU"}}.Near(parse(t, "8x64x64"), func(gemm.Shape) bool { return true })
	if len(near) != 2 || near[0].M != 16 || near[1].M != 32 {
		t.Errorf("got %v", near)
	}
}

func TestABriefDecisionKeepsWhatAnEngineUses(t *testing.T) {
	var d cache.Decision
	var want []string
	for _, e := range []struct {
		family, name string
		outcome      cache.Outcome
		kept         bool
	}{
		{"cublaslt", "a", cache.Finalist, true}, {"cublaslt", "b", cache.Finalist, true}, {"cublaslt", "c", cache.Screened, false},
		{"cutlass", "a", cache.Screened, true}, {"cutlass", "b", cache.Screened, false},
		{"realign", "ends+cublaslt:a", cache.Screened, true}, {"realign", "ends+cutlass:a", cache.Screened, true}, // which needs no cuBLASLt
		{"realign", "ends+cutlass:b", cache.Screened, false},
		{"cublaslt", "d", cache.Wrong, true}, {"cutlass", "c", cache.Excluded, true}, {"simt", "a", cache.Hopeless, false},
	} {
		entrant := cache.Entrant{Family: e.family, Name: e.name, Outcome: e.outcome}
		if e.outcome == cache.Finalist || e.outcome == cache.Screened {
			entrant.Samples = 3
		}
		if d.Entrants = append(d.Entrants, entrant); e.kept {
			want = append(want, entrant.FullName())
		}
	}
	var got []string
	for _, e := range Brief(d).Entrants {
		got = append(got, e.FullName())
	}
	if !slices.Equal(got, want) || d.Entrants[2].Name != "c" {
		t.Errorf("got %q from %+v", got, d.Entrants)
	}
}

func TestAVersionThatDoesNotConcernAShapeDoesNotSetItsDecisionApart(t *testing.T) {
	const model = "NVIDIA H100/sm90/132"
	build, err := FamiliesOf(model, map[string]string{"cublaslt": "13.1.0"})
	testkit.OK(t, err)
	for _, test := range []struct {
		shape, family string
		same          bool
	}{
		{"4096x4096x4096:nt", "skinny", true},
		{"16x4096x4096:nt", "skinny", false},
		{"4096x4096x4096:nt", "cublaslt", false},
		{"4096x4096x4096:nt", "mine", false},
	} {
		d := cache.Decision{Key: cache.Key{Device: model, Shape: parse(t, test.shape)}, Families: build.Versions()}
		d.Families[test.family] = "older"
		if got := MatchesVersions(d, build.Versions()); got != test.same {
			t.Errorf("%+v: got %t", test, got)
		}
	}
}
