// Package memory is a caching, stream-ordered allocator.
//
// Each lane, which stands for a stream, has pages of its own. What a lane frees it can reuse at
// once, because its work runs in order, and no lane ever waits for another's memory. Pages go back
// to the device when it runs out, or on request.
package memory

import (
	"errors"
	"fmt"
	"slices"
	"sync"
)

var (
	// ErrOutOfMemory is a shortage that may pass.
	ErrOutOfMemory = errors.New("out of device memory")
	// ErrTooBig is a request that can never be met.
	ErrTooBig = errors.New("the buffer is too big for the device")
	// ErrClosed is returned after Close.
	ErrClosed = errors.New("already closed")
)

const (
	// Alignment is that of every block's offset and size.
	Alignment = 256
	// A request of over this fraction of a page gets a page of its own, or it would strand the rest.
	sliceFraction = 4
	// maxSlack is how much larger than a request a page of its own may be.
	maxSlack = 1.4
)

// Storage is the device's own allocator. Its calls have taken effect when they return.
type Storage[P any] interface {
	Alloc(bytes int) (P, error)
	Free(P) error
}

// Lane is a queue of work. Lanes are compared with ==. The nil Lane has no order at all, so it gets
// only memory on which no work is pending.
type Lane interface {
	// Follow makes the lane's later work wait for what is now on another. It does not block.
	Follow(Lane) error
	// Drain waits for what is now on the lane. It creates nothing, so it works on a full device.
	Drain() error
}

// Config is a pool's fixed settings.
type Config[P any] struct {
	Storage   Storage[P]
	Capacity  int // of the device
	PageBytes int // of a sliced page
	// Shed is called at the start of a reclaim, to free blocks that are only being kept in reserve.
	Shed func()
	// Warn is called once for each reclaim.
	Warn func(cause error, released int)
}

// Stats are a pool's bytes.
type Stats struct {
	Used, Padding, Reserved, Peak int
	Reclaims                      int
}

// Pool is the allocator of one device. It is safe for concurrent use.
type Pool[P any] struct {
	Config[P]

	// releasing is held while pages are on their way back, so that a reclaim does not overlook them.
	// Trims share it, as each waits only for its own lane.
	releasing sync.RWMutex

	// mu is never held around a call that can block.
	mu      sync.Mutex
	pages   []*page[P]
	stats   Stats
	limit   int
	pending int // bytes being asked of the storage, which count towards the limit
	closed  bool
}

// Block is an allocation: Size bytes at Offset in Page.
type Block[P any] struct {
	Page         P
	Offset, Size int

	page *page[P]
	span span
}

// Stats returns the pool's present figures.
func (p *Pool[P]) Stats() Stats {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.stats
}

// SetLimit bounds the bytes that the pool reserves from now on. Zero means no bound.
func (p *Pool[P]) SetLimit(bytes int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.limit = bytes
}

// Alloc returns a block, of a positive size, for work enqueued on a lane from now on.
func (p *Pool[P]) Alloc(lane Lane, bytes int) (*Block[P], error) {
	b, err := p.TryAlloc(lane, bytes)
	if !errors.Is(err, ErrOutOfMemory) {
		return b, err
	}
	if err := p.reclaim(err); err != nil {
		return nil, err
	}
	if b := p.fromPages(lane, bytes); b != nil {
		return b, nil
	}
	return p.fromStorage(lane, bytes, alignUp(bytes))
}

// TryAlloc is Alloc with no reclaim, and so it waits for no lane.
func (p *Pool[P]) TryAlloc(lane Lane, bytes int) (*Block[P], error) {
	if err := p.admissible(bytes); err != nil {
		return nil, err
	}
	if b := p.fromPages(lane, bytes); b != nil {
		return b, nil
	}
	if p.slices(bytes) {
		if b, err := p.fromStorage(lane, bytes, p.PageBytes); !errors.Is(err, ErrOutOfMemory) {
			return b, err
		}
	}
	return p.fromStorage(lane, bytes, alignUp(bytes))
}

func alignUp(bytes int) int { return (bytes + Alignment - 1) &^ (Alignment - 1) }

func (p *Pool[P]) slices(bytes int) bool { return bytes <= p.PageBytes/sliceFraction }

func (p *Pool[P]) admissible(bytes int) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.closed:
		return ErrClosed
	case bytes > p.Capacity:
		return fmt.Errorf("%w, which has %d bytes", ErrTooBig, p.Capacity)
	case p.limit > 0 && alignUp(bytes) > p.limit:
		return fmt.Errorf("%w, whose limit is %d bytes", ErrTooBig, p.limit)
	}
	return nil
}

// fromPages returns the tightest fit among the lane's pages, or nil.
func (p *Pool[P]) fromPages(lane Lane, bytes int) *Block[P] {
	p.mu.Lock()
	defer p.mu.Unlock()
	page, i := p.tightest(lane, alignUp(bytes), lane != nil)
	if page != nil && page.admit(lane) != nil {
		// The lane cannot wait for a guest just now. Some other page may have none.
		if page, i = p.tightest(lane, alignUp(bytes), false); page != nil {
			page.home = lane
		}
	}
	if page == nil {
		return nil
	}
	return p.cut(page, i, bytes)
}

func (p *Pool[P]) tightest(lane Lane, size int, withGuests bool) (best *page[P], index int) {
	for _, page := range p.pages {
		suits := page.sliced && p.slices(size) || !page.sliced && float64(page.size) <= maxSlack*float64(size)
		if !suits || page.home != lane && page.home != nil || len(page.guests) > 0 && !withGuests {
			continue
		}
		if i := page.tightest(size); i >= 0 && (best == nil || page.free[i].size < best.free[index].size) {
			best, index = page, i
		}
	}
	return best, index
}

func (p *Pool[P]) cut(page *page[P], i, bytes int) *Block[P] {
	taken := page.take(i, alignUp(bytes))
	p.stats.Used += bytes
	p.stats.Padding += taken.size - bytes
	return &Block[P]{page.memory, taken.offset, bytes, page, taken}
}

// fromStorage returns a block at the start of a new page.
func (p *Pool[P]) fromStorage(lane Lane, bytes, pageBytes int) (*Block[P], error) {
	if err := p.promise(pageBytes); err != nil {
		return nil, err
	}
	memory, err := p.Storage.Alloc(pageBytes)

	p.mu.Lock()
	defer p.mu.Unlock()
	if p.pending -= pageBytes; err != nil {
		return nil, err
	}
	page := &page[P]{memory: memory, size: pageBytes, sliced: pageBytes > alignUp(bytes), free: []span{{0, pageBytes}}, home: lane}
	p.pages = append(p.pages, page)
	p.stats.Reserved += pageBytes
	p.stats.Peak = max(p.stats.Peak, p.stats.Reserved)
	return p.cut(page, 0, bytes), nil
}

func (p *Pool[P]) promise(bytes int) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if held := p.stats.Reserved + p.pending; p.limit > 0 && held+bytes > p.limit {
		return fmt.Errorf("%w: %d bytes of the limit of %d are reserved", ErrOutOfMemory, held, p.limit)
	}
	p.pending += bytes
	return nil
}

// Free takes a block back, once. Its memory is not reused or released until the work that is now on
// the users' lanes has run.
func (p *Pool[P]) Free(b *Block[P], users ...Lane) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return
	}
	b.page.give(b.span)
	for _, user := range users {
		if user != b.page.home && !slices.Contains(b.page.guests, user) {
			b.page.guests = append(b.page.guests, user)
		}
	}
	p.stats.Used -= b.Size
	p.stats.Padding -= b.span.size - b.Size
}
