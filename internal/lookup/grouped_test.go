package lookup

import (
	"testing"

	"pgregory.net/rapid"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/store"
	"github.com/gemmtune/gemmtune/internal/testkit"
)

func TestADecisionIsNeverLentAcrossNumbersOfGroups(t *testing.T) {
	// 7 and 8 are in one bucket, so a batch of 8 would lend to a batch of 7.
	kinds := []string{"", ":batch=8", ":groups=1", ":groups=7", ":groups=8"}
	finder := Finder{Requirements: needs(nil), Layers: []*store.DB{store.InMemory()}, Models: []string{"GPU"}}
	for _, kind := range kinds {
		d := cache.Decision{Key: cache.Key{Device: "GPU", Shape: parse(t, "64x256x256:nt"+kind)}}
		d.Entrants = []cache.Entrant{{Family: "own", Samples: 1, Micros: 1}}
		testkit.OK(t, finder.Layers[0].Put(t.Context(), d))
	}
	for _, kind := range kinds {
		shape := parse(t, "61x256x256:nt"+kind)
		matches, err := finder.Find(shape, true)
		if err != nil || len(matches.Lenders) != 1 || matches.Lenders[0].Shape != parse(t, "64x256x256:nt"+kind) {
			t.Errorf("%v borrows from %+v, %v", shape, matches.Lenders, err)
		}
		for _, other := range kinds {
			tuned := parse(t, "64x256x256:nt"+other)
			if want := other == kind; Lends(tuned, shape) != want || Adjacent(tuned, shape) != want {
				t.Errorf("%v and %v: want %t", tuned, shape, want)
			}
		}
	}
}

func TestAGroupedShapeBorrowsByItsBucketsAndAlignments(t *testing.T) {
	const blocks = ":e4m3:nt:scale_a=1x128:scale_b=128x128"
	for _, test := range []struct {
		tuned, shape string
		want         bool
	}{
		{"128x64x32:nt", "97x64x32:nt", true},
		{"128x64x32:nt", "96x64x32:nt", false},
		{"127x64x32:nt", "128x64x32:nt", false},
		{"64x32x128:tn", "64x32x97:tn", true},
		{"64x32x128:tn", "64x32x96:tn", false},
		{"128x64x32:nt", "97x64x32:nt:stride_b=4096", true},
		{"128x64x32:nt", "97x64x32:nt:stride_b=4097", false},
		{"64x32x128:tn", "64x32x97:tn:stride_c=4097", false},
		{"15x256x256" + blocks, "12x256x256" + blocks, true},
	} {
		if Lends(parse(t, test.tuned+":groups=8"), parse(t, test.shape+":groups=8")) != test.want {
			t.Errorf("%+v", test)
		}
	}
}

// Packed strides would not lend to unaligned ones. They would also multiply the memory of matrices that lie side by
// side by the number of groups.
func TestWideningTheGroupedRowsKeepsTheLayoutOfEachGroupsMatrix(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		size := rapid.IntRange(1, 300)
		s := gemm.Shape{
			M: size.Draw(t, "m"), N: size.Draw(t, "n"), K: size.Draw(t, "k"), Type: gemm.BF16,
			Groups: rapid.IntRange(1, 9).Draw(t, "groups"),
		}
		layout := rapid.SampledFrom([]string{"nt", "nn", "tn"}).Draw(t, "layout")
		s.TransA, s.TransB = layout == "tn", layout == "nt"
		perGroup, ld, stride := gemm.Shape.B, &s.LDB, &s.StrideB
		if s.GroupsDivideK() {
			perGroup, ld, stride = gemm.Shape.C, &s.LDC, &s.StrideC
		}
		if packed := perGroup(s); rapid.Bool().Draw(t, "side by side") {
			*ld, *stride = s.Groups*packed.Cols, packed.Cols
		} else {
			*stride = packed.Stride + rapid.IntRange(0, 16).Draw(t, "padding")
		}
		s = s.Canonical()

		other := s
		if s.GroupsDivideK() {
			other.K++
		} else {
			other.M++
		}
		wide := Widen(s, other)
		if wide.GroupedRows() != gemm.Bucket(s.GroupedRows()) || perGroup(wide) != perGroup(s) || !Lends(wide, s) {
			t.Fatalf("%v became %v", s, wide)
		}
	})
}

func TestTheGroupsMatricesAreRepackedIfTheirSizeIsWidened(t *testing.T) {
	for key, want := range map[string]string{
		"100x104x200:nt:groups=8":                "128x128x256:nt:groups=8",
		"100x104x200:nt:groups=8:stride_b=20808": "128x128x256:nt:groups=8",
		"104x104x201:tn:groups=8:stride_c=10824": "128x128x256:tn:groups=8",
		"100x104x0:nt:groups=8":                  "128x128x0:nt:groups=8",
	} {
		if got := BucketEnd(parse(t, key)); got != parse(t, want) {
			t.Errorf("%s became %v, want %s", key, got, want)
		}
	}
}
