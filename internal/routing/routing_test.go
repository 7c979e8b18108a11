package routing

import (
	"math"
	"slices"
	"testing"

	"github.com/gemmtune/gemmtune/gemm"
)

func TestEveryRoutingDealsEveryRowExceptTheSparseOne(t *testing.T) {
	for _, s := range []gemm.Shape{
		{M: 1, Groups: 1}, {M: 8, Groups: 128}, {M: 100003, Groups: 7}, {M: 5, K: 0, TransA: true, Groups: 3},
		{M: math.MaxInt32, Groups: gemm.MaxGroups},
	} {
		rows, awkward := s.GroupedRows(), Awkward(s)
		for _, ends := range slices.Concat(Typical(s), awkward[:2], []Ends{Even(s), Hot(s, rows/2)}) {
			if len(ends) != s.Groups || ends[0] < 0 || !slices.IsSorted(ends) || int(ends[s.Groups-1]) != rows {
				t.Errorf("%d rows in %d groups: got %v", rows, s.Groups, ends)
			}
		}
		if sparse := awkward[2]; !slices.IsSorted(sparse) || rows > 0 && int(sparse[s.Groups-1]) >= rows {
			t.Errorf("%d rows in %d groups: the sparse routing is %v", rows, s.Groups, sparse)
		}
	}
}

func TestTheAwkwardRoutingsHaveOneFullGroupAndEmptyOnes(t *testing.T) {
	awkward := Awkward(gemm.Shape{M: 1000, Groups: 5})
	if got := awkward[1].Sizes(); !slices.Equal(got, []int{0, 0, 1000, 0, 0}) {
		t.Errorf("the second has the sizes %v", got)
	}
	if got := awkward[2].Sizes(); got[1]+got[3] != 0 || min(got[0], got[2], got[4]) == 0 {
		t.Errorf("the third has the sizes %v", got)
	}
}

func TestTypicalRoutingsDifferAndAreLogNormal(t *testing.T) {
	s := gemm.Shape{M: 65536, Groups: 128}
	all := Typical(s)
	if slices.Equal(all[0], all[1]) || !slices.Equal(all[0], Typical(s)[0]) {
		t.Error("the routings must differ from each other, and be the same on every call")
	}
	var sum, squares float64
	for _, size := range all[0].Sizes() {
		sum += math.Log(float64(size))
		squares += math.Pow(math.Log(float64(size)), 2)
	}
	if sigma := math.Sqrt(squares/128 - sum*sum/128/128); sigma < 0.4 || sigma > 0.6 {
		t.Errorf("the logarithms of the sizes have a standard deviation of %.2f", sigma)
	}
}

func TestOnlyLargeGroupsAreAlsoTimedOnTheEvenRouting(t *testing.T) {
	for rows, want := range map[int]bool{128: false, 1024: true} {
		s := gemm.Shape{M: rows, Groups: 8}
		if got := slices.ContainsFunc(Typical(s), func(e Ends) bool { return slices.Equal(e, Even(s)) }); got != want {
			t.Errorf("with %d rows, the even routing is typical: %t", rows, got)
		}
	}
}

func TestOnlyBusyGroupsAreAlsoTimedWithAHotOne(t *testing.T) {
	for groups, want := range map[int]bool{8: true, 128: false} {
		s := gemm.Shape{M: 128, Groups: groups}
		if got := slices.ContainsFunc(Typical(s), func(e Ends) bool { return slices.Max(e.Sizes()) >= s.M/2 }); got != want {
			t.Errorf("with %d groups, one has half of the rows: %t", groups, got)
		}
	}
}

func TestOnlyGroupsWithRowsAreInUse(t *testing.T) {
	if one, all := ShareInUse(gemm.Shape{M: 1, Groups: 8}), ShareInUse(gemm.Shape{M: 4096, Groups: 8}); one != 0.125 || all != 1 {
		t.Errorf("got %g and %g", one, all)
	}
}
