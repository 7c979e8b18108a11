package memory

import (
	"errors"
	"slices"
)

// Retry calls f, which takes device memory in some other way. If it runs out, Retry reclaims, and
// calls it once more.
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

func (p *Pool[P]) reclaim(cause error) error {
	released, err := p.Release()
	p.mu.Lock()
	p.stats.Reclaims++
	p.mu.Unlock()
	p.Warn(cause, released)
	return err
}

// Release sheds, and gives every unused page back to the storage. It waits for their lanes.
func (p *Pool[P]) Release() (bytes int, err error) {
	p.Shed()
	p.releasing.Lock()
	defer p.releasing.Unlock()
	return p.release(func(*page[P]) bool { return true })
}

// Trim gives back the unused pages that need a wait for no lane but this one.
func (p *Pool[P]) Trim(lane Lane) error {
	p.releasing.RLock()
	defer p.releasing.RUnlock()
	_, err := p.release(func(page *page[P]) bool { return page.home == lane && len(page.guests) == 0 })
	return err
}

// Retire forgets a lane that has been drained for the last time. Its pages become anyone's.
func (p *Pool[P]) Retire(lane Lane) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, page := range p.pages {
		if page.guests = slices.DeleteFunc(page.guests, func(l Lane) bool { return l == lane }); page.home == lane {
			page.home = nil
		}
	}
}

// release takes the chosen unused pages out of the pool first, so that the wait which follows covers
// all their users. A page whose lanes cannot be waited for goes back in.
func (p *Pool[P]) release(chosen func(*page[P]) bool) (bytes int, err error) {
	var taken, kept []*page[P]
	p.mu.Lock()
	p.pages = slices.DeleteFunc(p.pages, func(page *page[P]) bool {
		take := page.unused() && chosen(page)
		if take {
			taken = append(taken, page)
		}
		return take
	})
	p.mu.Unlock()

	idle := map[Lane]bool{nil: true}
	busy := func(lane Lane) bool {
		if _, asked := idle[lane]; !asked {
			idle[lane] = lane.Drain() == nil
		}
		return !idle[lane]
	}
	for _, page := range taken {
		if busy(page.home) || slices.ContainsFunc(page.guests, busy) {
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

// Close gives back every page, in use or not. The caller has ended all calls, and drained the lanes
// that use the blocks still out.
func (p *Pool[P]) Close() (err error) {
	p.releasing.Lock()
	defer p.releasing.Unlock()
	p.mu.Lock()
	pages := p.pages
	p.pages, p.closed, p.stats = nil, true, Stats{Peak: p.stats.Peak, Reclaims: p.stats.Reclaims}
	p.mu.Unlock()
	for _, page := range pages {
		for _, guest := range page.guests {
			err = errors.Join(err, guest.Drain())
		}
		err = errors.Join(err, p.Storage.Free(page.memory))
	}
	return err
}
