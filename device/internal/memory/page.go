package memory

import (
	"cmp"
	"slices"
)

// page is one allocation from the storage. A shared page is divided among small blocks, and a dedicated page
// holds a single block.
type page[P any] struct {
	memory P
	size   int
	shared bool
	free   []span // sorted by offset; adjacent spans are always merged

	// owner is the only stream that allocates from the page. If owner is nil, any stream may take the page.
	owner Stream
	// otherUsers are the streams, apart from the owner, whose pending work may still be using the free spans.
	// The owner's own work runs in order, so it needs to wait only for these streams before it reuses a span.
	otherUsers []Stream
}

// span is a range of bytes within a page.
type span struct{ offset, size int }

func (s span) end() int { return s.offset + s.size }

func (p *page[P]) unused() bool { return len(p.free) == 1 && p.free[0].size == p.size }

// bestFit returns the index of the smallest free span of at least size bytes, or -1 if there is none.
func (p *page[P]) bestFit(size int) int {
	best := -1
	for i, s := range p.free {
		if s.size >= size && (best < 0 || s.size < p.free[best].size) {
			best = i
		}
	}
	return best
}

// takeSpan removes size bytes from the start of free span i, and returns them. A dedicated page is taken whole.
func (p *page[P]) takeSpan(i, size int) span {
	if !p.shared {
		size = p.size
	}
	taken := span{offset: p.free[i].offset, size: size}

	p.free[i].offset += size
	p.free[i].size -= size
	if p.free[i].size == 0 {
		p.free = slices.Delete(p.free, i, i+1)
	}
	return taken
}

// freeSpan adds s to the free list, and merges it with any adjacent free spans.
func (p *page[P]) freeSpan(s span) {
	i, _ := slices.BinarySearchFunc(p.free, s, func(a, b span) int { return cmp.Compare(a.offset, b.offset) })
	p.free = slices.Insert(p.free, i, s)
	p.mergeWithNext(i)
	p.mergeWithNext(i - 1)
}

// mergeWithNext merges free spans i and i+1, if both exist and they are adjacent.
func (p *page[P]) mergeWithNext(i int) {
	if i < 0 || i+1 >= len(p.free) {
		return
	}
	if p.free[i].end() == p.free[i+1].offset {
		p.free[i].size += p.free[i+1].size
		p.free = slices.Delete(p.free, i+1, i+2)
	}
}

// claim makes stream the page's owner, after making it wait for any work that may still use the free spans.
func (p *page[P]) claim(stream Stream) error {
	for _, user := range p.otherUsers {
		if err := stream.WaitFor(user); err != nil {
			return err
		}
	}
	p.owner = stream
	p.otherUsers = nil
	return nil
}
