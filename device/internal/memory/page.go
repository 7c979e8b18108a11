package memory

import (
	"cmp"
	"slices"
)

// page is one allocation from the storage: either one block's alone, or cut into slices.
type page[P any] struct {
	memory P
	size   int
	sliced bool
	free   []span // in order of address, and no two adjacent

	// Work on the home lane and on the guests may still be using the free spans. Only the home lane
	// allocates from the page, so it need wait for the guests alone. A page with no home is anyone's.
	home   Lane
	guests []Lane
}

type span struct{ offset, size int }

func (p *page[P]) unused() bool { return len(p.free) == 1 && p.free[0].size == p.size }

// tightest returns the smallest free span that holds size, as an index, or -1.
func (p *page[P]) tightest(size int) int {
	best := -1
	for i, s := range p.free {
		if s.size >= size && (best < 0 || s.size < p.free[best].size) {
			best = i
		}
	}
	return best
}

// take cuts a block from the start of a free span.
func (p *page[P]) take(i, size int) span {
	if !p.sliced {
		size = p.size
	}
	taken := span{p.free[i].offset, size}
	if p.free[i] = (span{taken.offset + size, p.free[i].size - size}); p.free[i].size == 0 {
		p.free = slices.Delete(p.free, i, i+1)
	}
	return taken
}

// give returns a span, and joins it to its free neighbours.
func (p *page[P]) give(s span) {
	i, _ := slices.BinarySearchFunc(p.free, s, func(a, b span) int { return cmp.Compare(a.offset, b.offset) })
	p.free = slices.Insert(p.free, i, s)
	for _, left := range []int{i, i - 1} {
		if left >= 0 && left+1 < len(p.free) && p.free[left].offset+p.free[left].size == p.free[left+1].offset {
			p.free[left].size += p.free[left+1].size
			p.free = slices.Delete(p.free, left+1, left+2)
		}
	}
}

// admit makes a lane the page's home, behind any work that may still be using its free spans.
func (p *page[P]) admit(lane Lane) error {
	for _, guest := range p.guests {
		if err := lane.Follow(guest); err != nil {
			return err
		}
	}
	p.home, p.guests = lane, nil
	return nil
}
