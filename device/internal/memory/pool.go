// Package memory implements a caching, stream-ordered allocator of device memory.
//
// A [Pool] takes pages from the device and hands out blocks of them. Each stream owns its pages. A stream can
// reuse a block as soon as it has freed it, because the stream's work runs in order, and so no stream ever
// waits for another stream's memory. Unused pages return to the device on request, or when an allocation fails,
// which is called a reclaim.
//
// Throughout the package, the type parameter P is the device's handle to a page.
package memory

import (
	"errors"
	"fmt"
	"slices"
	"sync"
)

var (
	// ErrOutOfMemory is returned for a request that cannot be met now, but may succeed later.
	ErrOutOfMemory = errors.New("out of device memory")
	// ErrTooBig is returned for a request that exceeds the device's capacity or the pool's limit.
	ErrTooBig = errors.New("the buffer is too big for the device")
	// ErrClosed is returned for a request to a closed pool.
	ErrClosed = errors.New("already closed")
)

const (
	// Alignment is the alignment, in bytes, of every block's offset and of the space reserved for the block.
	Alignment = 256
	// minBlocksPerSharedPage limits the size of a block in a shared page. A larger block gets a dedicated
	// page, because it would leave too much of a shared page unusable.
	minBlocksPerSharedPage = 4
	// maxOversize is the largest ratio of a dedicated page's size to the size of a request that may reuse it.
	maxOversize = 1.4
)

// Storage is the device's own allocator, from which the pool gets its pages. Its methods are synchronous:
// each has taken effect when it returns.
type Storage[P any] interface {
	Alloc(bytes int) (P, error)
	Free(P) error
}

// Stream is a queue of work that runs in order. Streams are compared with ==.
//
// A nil Stream stands for work that is not ordered with any stream, so it gets only memory on which no work
// is pending.
type Stream interface {
	// WaitFor makes the stream's later work wait for the work already on other. It does not block.
	WaitFor(other Stream) error
	// Drain blocks until the work already on the stream has run. It allocates nothing, so it works on a full
	// device.
	Drain() error
}

// Config holds a pool's fixed settings.
type Config[P any] struct {
	Storage   Storage[P]
	Capacity  int // the device's total memory, in bytes
	PageBytes int // the size of a shared page
	// FreeIdle is called at the start of a reclaim or a Release. It should free any blocks that the pool's
	// user is only keeping for later.
	FreeIdle func()
	// AfterReclaim is called once for each reclaim, with the error that caused it and the bytes it released.
	AfterReclaim func(cause error, released int)
}

// Stats describes a pool's memory use. It converts to device.Stats, which documents the fields.
type Stats struct {
	Used, Padding, Reserved, Peak int
	Reclaims                      int
}

// Pool is the allocator of one device. It is safe for concurrent use.
type Pool[P any] struct {
	Config[P]

	// releasing is held while pages have left the pool but have not yet returned to the storage, so that a
	// reclaim waits for that memory. Trim takes a read lock, because each Trim waits only for its own stream.
	releasing sync.RWMutex

	// mu guards the fields below. It is never held during a call that can block.
	mu           sync.Mutex
	pages        []*page[P]
	stats        Stats
	limit        int
	pendingBytes int // requested from the storage but not yet received; they count towards the limit
	closed       bool
}

// Block is an allocation of Size bytes at Offset in Page.
type Block[P any] struct {
	Page         P
	Offset, Size int

	page *page[P]
	span span // the block with its padding
}

// Stats returns the pool's current statistics.
func (p *Pool[P]) Stats() Stats {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.stats
}

// SetLimit sets the most bytes that later allocations may make the pool reserve. Zero means no limit.
func (p *Pool[P]) SetLimit(bytes int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.limit = bytes
}

// Alloc returns a block for work that will be enqueued on stream. The size must be positive.
// If memory runs out, Alloc reclaims unused pages and tries once more.
func (p *Pool[P]) Alloc(stream Stream, bytes int) (*Block[P], error) {
	b, err := p.TryAlloc(stream, bytes)
	if !errors.Is(err, ErrOutOfMemory) {
		return b, err
	}

	if err := p.reclaim(err); err != nil {
		return nil, err
	}
	if b := p.allocCached(stream, bytes); b != nil {
		return b, nil
	}
	return p.allocInNewPage(stream, bytes, alignUp(bytes))
}

// TryAlloc is like [Pool.Alloc] but never reclaims, so it does not block on any stream.
func (p *Pool[P]) TryAlloc(stream Stream, bytes int) (*Block[P], error) {
	if err := p.checkRequest(bytes); err != nil {
		return nil, err
	}
	if b := p.allocCached(stream, bytes); b != nil {
		return b, nil
	}

	if p.isSmall(bytes) {
		b, err := p.allocInNewPage(stream, bytes, p.PageBytes)
		if !errors.Is(err, ErrOutOfMemory) {
			return b, err
		}
		// There is no room for a shared page, but a dedicated page is smaller and may fit.
	}
	return p.allocInNewPage(stream, bytes, alignUp(bytes))
}

func alignUp(bytes int) int { return (bytes + Alignment - 1) &^ (Alignment - 1) }

// isSmall reports whether a block of this size belongs in a shared page.
func (p *Pool[P]) isSmall(bytes int) bool { return bytes <= p.PageBytes/minBlocksPerSharedPage }

// checkRequest returns an error for a request that no reclaim could satisfy.
func (p *Pool[P]) checkRequest(bytes int) error {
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

// allocCached returns a block from the best-fitting page that stream may use, or nil if no page has room.
func (p *Pool[P]) allocCached(stream Stream, bytes int) *Block[P] {
	p.mu.Lock()
	defer p.mu.Unlock()
	size := alignUp(bytes)
	canWait := stream != nil
	page, i := p.bestFit(stream, size, canWait)
	if page == nil {
		return nil
	}

	if err := page.claim(stream); err != nil {
		// The stream cannot wait for the page's other users now, so look for a page that needs no wait.
		page, i = p.bestFit(stream, size, false)
		if page == nil {
			return nil
		}
		page.owner = stream
	}
	return p.takeBlock(page, i, bytes)
}

// bestFit returns the page and index of the smallest free span that stream may use for size bytes, or a nil
// page. Unless canWait is set, it skips pages that other streams may still be using. The caller must hold p.mu.
func (p *Pool[P]) bestFit(stream Stream, size int, canWait bool) (best *page[P], index int) {
	for _, page := range p.pages {
		available := page.owner == stream || page.owner == nil
		needsWait := len(page.otherUsers) > 0
		if !available || !p.suitsSize(page, size) {
			continue
		}
		if needsWait && !canWait {
			continue
		}

		i := page.bestFit(size)
		if i >= 0 && (best == nil || page.free[i].size < best.free[index].size) {
			best, index = page, i
		}
	}
	return best, index
}

// suitsSize reports whether a block of size bytes may go in a page without wasting too much of it.
func (p *Pool[P]) suitsSize(page *page[P], size int) bool {
	if page.shared {
		return p.isSmall(size)
	}
	return float64(page.size) <= maxOversize*float64(size)
}

// takeBlock makes a block from the start of a page's free span i. The caller must hold p.mu.
func (p *Pool[P]) takeBlock(page *page[P], i, bytes int) *Block[P] {
	taken := page.takeSpan(i, alignUp(bytes))
	p.stats.Used += bytes
	p.stats.Padding += taken.size - bytes
	return &Block[P]{Page: page.memory, Offset: taken.offset, Size: bytes, page: page, span: taken}
}

// allocInNewPage gets a page of pageBytes from the storage, and returns a block at its start.
func (p *Pool[P]) allocInNewPage(stream Stream, bytes, pageBytes int) (*Block[P], error) {
	if err := p.addPending(pageBytes); err != nil {
		return nil, err
	}
	memory, err := p.Storage.Alloc(pageBytes)

	p.mu.Lock()
	defer p.mu.Unlock()
	p.pendingBytes -= pageBytes
	if err != nil {
		return nil, err
	}

	page := &page[P]{
		memory: memory,
		size:   pageBytes,
		shared: pageBytes > alignUp(bytes),
		free:   []span{{offset: 0, size: pageBytes}},
		owner:  stream,
	}
	p.pages = append(p.pages, page)
	p.stats.Reserved += pageBytes
	p.stats.Peak = max(p.stats.Peak, p.stats.Reserved)
	return p.takeBlock(page, 0, bytes), nil
}

// addPending counts bytes towards the limit before the storage is asked for them, so that concurrent
// allocations cannot exceed the limit together.
func (p *Pool[P]) addPending(bytes int) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	held := p.stats.Reserved + p.pendingBytes
	if p.limit > 0 && held+bytes > p.limit {
		return fmt.Errorf("%w: %d bytes of the limit of %d are reserved", ErrOutOfMemory, held, p.limit)
	}
	p.pendingBytes += bytes
	return nil
}

// Free returns a block to the pool, and must be called at most once for each block. The memory is not reused
// or released until the work already on the streams in users has run.
func (p *Pool[P]) Free(b *Block[P], users ...Stream) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return
	}

	b.page.freeSpan(b.span)
	for _, user := range users {
		if user != b.page.owner && !slices.Contains(b.page.otherUsers, user) {
			b.page.otherUsers = append(b.page.otherUsers, user)
		}
	}
	p.stats.Used -= b.Size
	p.stats.Padding -= b.span.size - b.Size
}
