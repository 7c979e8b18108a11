package autotune

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/lookup"
	"github.com/gemmtune/gemmtune/internal/store"
)

// Staleness describes the shapes that have a stale decision for an engine's model of device and its variant, and
// that no fresh decision covers. Another version of cuBLASLt is the usual cause. It is zero if there are none.
type Staleness struct {
	// Shapes is how many there are. [Engine.StaleShapes] lists them.
	Shapes int
	// Reason is the most common reason why their decisions are stale.
	Reason string
	// Command is a POSIX shell command that tunes them again, with the engine's options. It is empty if the command
	// "tune" cannot do that: if the engine has [Options.Families], [Options.ReadOnlyFS] or [Options.AllTiers], or
	// keeps its decisions in memory.
	Command string
}

// String says in one line what is stale, why, and what to do about it.
func (s Staleness) String() string {
	if s.Shapes == 0 {
		return "no stale decisions"
	}
	shapes := fmt.Sprintf("%d shapes", s.Shapes)
	if s.Shapes == 1 {
		shapes = "1 shape"
	}
	advice := "a dispatch under the policy tune races a shape again"
	if s.Command != "" {
		advice = "to tune them again, run: " + s.Command
	}
	return fmt.Sprintf("stale decisions for %s (%s); %s", shapes, s.Reason, advice)
}

// StaleShapes returns the shapes that [Features.Stale] counts. A program can tune each again with [Engine.Prepare].
func (e *Engine) StaleShapes() []gemm.Shape {
	var shapes []gemm.Shape
	for _, stale := range e.staleNow().shapes {
		shapes = append(shapes, stale.shape)
	}
	return shapes
}

// staleCache holds the result of the search for stale shapes, which decodes every decision and so is slow.
type staleCache struct {
	searching sync.Mutex
	latest    atomic.Pointer[staleResult] // nil until the first search
}

// staleResult is what one search found. It never changes.
type staleResult struct {
	generation int64 // that of the engine's own database when the search began
	shapes     []staleShape
	summary    Staleness
}

type staleShape struct {
	shape  gemm.Shape
	reason string
}

// staleNow returns the stale shapes. If they cannot be brought up to date, it returns the latest that are known.
func (e *Engine) staleNow() *staleResult {
	if e.needsStaleSearch() {
		e.updateStale()
	}
	return cmp.Or(e.stale.latest.Load(), &staleResult{})
}

// needsStaleSearch reports whether there has been no search since the engine's own database last changed.
func (e *Engine) needsStaleSearch() bool {
	latest := e.stale.latest.Load()
	return latest == nil || latest.generation != e.databases.Writable.Generation()
}

// updateStale stores the result of a new search, unless the engine is closed or another call is making one.
func (e *Engine) updateStale() {
	if !e.calls.Enter() {
		return
	}
	defer e.calls.Leave()
	if !e.lockStaleSearch() {
		return
	}
	defer e.stale.searching.Unlock()

	if e.needsStaleSearch() { // another call may have searched while this one waited
		e.stale.latest.Store(e.searchStale(e.stale.latest.Load()))
	}
}

// lockStaleSearch takes the lock that a search holds, and reports whether it did.
//
// A search calls Offer on the caller's families. One of them may call Features, and would then wait for itself.
// So an engine that has such families never waits for the lock.
func (e *Engine) lockStaleSearch() bool {
	if len(e.options.Families) > 0 {
		return e.stale.searching.TryLock()
	}
	e.stale.searching.Lock()
	return true
}

// searchStale searches every database if there is no previous result. After that, only the engine's own database can
// change, so it only drops the shapes that this database has come to cover.
func (e *Engine) searchStale(previous *staleResult) *staleResult {
	result := &staleResult{generation: e.databases.Writable.Generation()}
	finder := e.databases.Finder
	mayBorrow := !e.options.NoBorrow
	if previous == nil {
		result.shapes = findStale(finder, mayBorrow)
	} else {
		finder.Layers = []*store.DB{e.databases.Writable}
		isCovered := func(s staleShape) bool { return finder.Covers(s.shape, mayBorrow) }
		result.shapes = slices.DeleteFunc(slices.Clone(previous.shapes), isCovered)
	}

	if len(result.shapes) > 0 {
		result.summary = Staleness{Shapes: len(result.shapes), Reason: commonestReason(result.shapes)}
		if previous == nil {
			result.summary.Command = e.staleCommand()
		} else {
			result.summary.Command = previous.summary.Command
		}
	}
	return result
}

// findStale returns the shapes that have a stale decision in a finder's databases, and that no fresh one covers.
// A shape's reason is that of its first stale decision.
func findStale(finder lookup.Finder, mayBorrow bool) []staleShape {
	var stale []staleShape
	listed := map[gemm.Shape]bool{}
	freshKinds := map[gemm.Shape]bool{}
	for _, db := range finder.Layers {
		decisions, _ := db.All() // a dispatch warns of a decision that cannot be read
		for _, d := range decisions {
			if !slices.Contains(finder.Models, d.Device) || d.Variant != finder.Variant {
				continue
			}
			switch reason := finder.Staleness(d); {
			case reason == "":
				freshKinds[store.Kind(d.Shape)] = true
			case !listed[d.Shape]:
				listed[d.Shape] = true
				stale = append(stale, staleShape{d.Shape, reason})
			}
		}
	}

	// Only a fresh decision of its own kind can cover a shape. After an upgrade most kinds have none, so this saves
	// decoding their decisions again.
	return slices.DeleteFunc(stale, func(s staleShape) bool {
		return freshKinds[store.Kind(s.shape)] && finder.Covers(s.shape, mayBorrow)
	})
}

func commonestReason(shapes []staleShape) (commonest string) {
	counts := map[string]int{}
	for _, s := range shapes {
		counts[s.reason]++
		if counts[s.reason] > counts[commonest] {
			commonest = s.reason
		}
	}
	return commonest
}
