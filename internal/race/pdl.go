package race

import (
	"context"
	"slices"
)

// pdlWindow is how many times slower than the leader a family's best may be, and still be tried with PDL.
const pdlWindow = 1.02

// tryPDL tries programmatic dependent launch (PDL) for each family's best kernel that about ties with the leader.
//
// PDL comes after the search, and only for those kernels, because a CUDA graph hides the same gap between kernels
// as PDL does. In a graph, the winner is therefore only as fast as its launch without PDL.
func (r *race) tryPDL(ctx context.Context) error {
	bests := r.bestOfEachFamily()
	for _, best := range bests {
		if !best.within(pdlWindow, bests[0]) {
			break
		}
		for _, candidate := range best.kernel.Overlapped {
			withPDL := r.supervision.newEntry(best.Sibling(candidate), best.launches)
			if r.hasEntry(withPDL.FullName()) {
				continue
			}
			if err := r.trySibling(ctx, withPDL); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *race) hasEntry(fullName string) bool {
	return slices.ContainsFunc(r.entries, func(e *entry) bool { return e.FullName() == fullName })
}
