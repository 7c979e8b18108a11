package memory

import (
	"errors"
	"slices"
)

// Retry calls f, which takes device memory without using the pool. If f returns an [ErrOutOfMemory], Retry
// reclaims unused pages and calls f once more.
func (p *Pool[P]) Retry(f func() error) error {
	err := f()
	if !errors.Is(err, ErrOutOfMemory) {
		return err
	}
	if err := p.reclaim(err); err != nil {
		return err
	}
	return f()
}

// reclaim releases unused pages after an allocation has failed with cause, and counts and reports the event.
func (p *Pool[P]) reclaim(cause error) error {
	released, err := p.Release()
	p.mu.Lock()
	p.stats.Reclaims++
	p.mu.Unlock()
	p.AfterReclaim(cause, released)
	return err
}

// Release calls FreeIdle, returns every unused page to the storage, and reports how many bytes it released.
// It waits for the streams that may still be using those pages.
func (p *Pool[P]) Release() (bytes int, err error) {
	p.FreeIdle()
	p.releasing.Lock()
	defer p.releasing.Unlock()
	return p.releaseUnused(func(*page[P]) bool { return true })
}

// Trim returns a stream's unused pages to the storage, except for pages that other streams may still be using.
// It therefore waits for no other stream.
func (p *Pool[P]) Trim(stream Stream) error {
	p.releasing.RLock()
	defer p.releasing.RUnlock()
	_, err := p.releaseUnused(func(page *page[P]) bool { return page.owner == stream && len(page.otherUsers) == 0 })
	return err
}

// RemoveStream forgets a stream that has been drained and will get no more work. Any stream may then take the
// pages that it owned.
func (p *Pool[P]) RemoveStream(stream Stream) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, page := range p.pages {
		page.otherUsers = slices.DeleteFunc(page.otherUsers, func(user Stream) bool { return user == stream })
		if page.owner == stream {
			page.owner = nil
		}
	}
}

// releaseUnused returns to the storage each unused page that selected accepts, once the page's streams have
// been drained. A page goes back into the pool if any of its streams cannot be drained.
func (p *Pool[P]) releaseUnused(selected func(*page[P]) bool) (bytes int, err error) {
	// Detach the pages before waiting, so that no new work can start to use them during the wait.
	detached := p.detachUnused(selected)

	drained := map[Stream]bool{nil: true}
	drainFails := func(stream Stream) bool {
		if _, tried := drained[stream]; !tried {
			drained[stream] = stream.Drain() == nil
		}
		return !drained[stream]
	}
	var kept []*page[P]
	for _, page := range detached {
		if drainFails(page.owner) || slices.ContainsFunc(page.otherUsers, drainFails) {
			kept = append(kept, page)
			continue
		}
		err = errors.Join(err, p.Storage.Free(page.memory))
		bytes += page.size
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	p.pages = append(p.pages, kept...)
	p.stats.Reserved -= bytes
	return bytes, err
}

// detachUnused removes from the pool each unused page that selected accepts, and returns those pages.
func (p *Pool[P]) detachUnused(selected func(*page[P]) bool) (detached []*page[P]) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.pages = slices.DeleteFunc(p.pages, func(page *page[P]) bool {
		detach := page.unused() && selected(page)
		if detach {
			detached = append(detached, page)
		}
		return detach
	})
	return detached
}

// Close returns every page to the storage, whether or not it is in use. All other calls to the pool must have
// returned, and the caller must have drained the streams that use any blocks which are still allocated.
func (p *Pool[P]) Close() (err error) {
	p.releasing.Lock()
	defer p.releasing.Unlock()

	p.mu.Lock()
	pages := p.pages
	p.pages = nil
	p.closed = true
	p.stats = Stats{Peak: p.stats.Peak, Reclaims: p.stats.Reclaims}
	p.mu.Unlock()

	for _, page := range pages {
		for _, user := range page.otherUsers {
			err = errors.Join(err, user.Drain())
		}
		err = errors.Join(err, p.Storage.Free(page.memory))
	}
	return err
}
