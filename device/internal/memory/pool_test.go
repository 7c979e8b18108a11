package memory

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.checks", "300")
	_ = flag.Set("rapid.steps", "80")
	os.Exit(m.Run())
}

const kiB, pageBytes = 1 << 10, 16 * kiB

var errStuck = errors.New("the lane cannot be waited for")

// world is a small device whose lanes run nothing until they are waited for.
// A page is the address of its first byte, and no address is used twice.
type world struct {
	*Pool[int]
	pages map[int]int // to their sizes
	next  int
	flaky int // storage calls that will fail whatever is free
	lanes []*lane
	log   []string
	fault error
}

type lane struct {
	w     *world
	name  string
	stuck bool
	// pending is the memory that its unfinished work uses, and behind the work that it has waited for.
	pending, behind []*span
}

func newWorld(capacity int) *world {
	w := &world{pages: map[int]int{}}
	w.Pool = &Pool[int]{Config: Config[int]{
		Storage: storage{w}, Capacity: capacity, PageBytes: pageBytes,
		Shed: func() { w.log = append(w.log, "shed") },
		Warn: func(error, int) { w.log = append(w.log, "warn") },
	}}
	for _, name := range []string{"a", "b", "c"} {
		w.lanes = append(w.lanes, &lane{w: w, name: name})
	}
	return w
}

func (w *world) held() (bytes int) {
	for _, size := range w.pages {
		bytes += size
	}
	return bytes
}

type storage struct{ *world }

func (s storage) Alloc(bytes int) (int, error) {
	s.log = append(s.log, fmt.Sprint("alloc ", bytes/kiB))
	if s.flaky--; s.flaky >= 0 || s.held()+bytes > s.Capacity {
		return 0, ErrOutOfMemory
	}
	s.pages[s.next], s.next = bytes, s.next+bytes
	return s.next - bytes, nil
}

func (s storage) Free(page int) error {
	s.log = append(s.log, fmt.Sprint("free ", s.pages[page]/kiB))
	if s.pages[page] == 0 {
		s.fault = errors.New("a page was released twice")
	}
	s.requireOrder(nil, span{page, s.pages[page]})
	delete(s.pages, page)
	return nil
}

func overlap(a, b span) bool { return a.offset < b.offset+b.size && b.offset < a.offset+a.size }

// requireOrder notes a fault if memory goes to a lane, or to none, while it may still be in other use.
func (w *world) requireOrder(to *lane, s span) {
	for _, l := range w.lanes {
		for _, use := range l.pending {
			if overlap(*use, s) && l != to && (to == nil || !slices.Contains(to.behind, use)) {
				w.fault = fmt.Errorf("%v was handed on while lane %s may be using %v", s, l.name, *use)
			}
		}
	}
}

func (l *lane) Follow(other Lane) error {
	leader := other.(*lane)
	if l.stuck || leader.stuck {
		return errStuck
	}
	l.behind = slices.Concat(l.behind, leader.pending, leader.behind)
	return nil
}

func (l *lane) Drain() error {
	if l.stuck {
		return errStuck
	}
	l.w.log = append(l.w.log, "drain "+l.name)
	done := slices.Concat(l.pending, l.behind)
	for _, other := range l.w.lanes {
		other.pending = slices.DeleteFunc(other.pending, func(use *span) bool { return slices.Contains(done, use) })
	}
	l.behind = nil
	return nil
}

func extent(b *Block[int]) span { return span{b.Page + b.Offset, b.Size} }

func TestNoSequenceOfCallsHandsOnBusyMemoryOrLosesAny(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(128 * kiB)
		type live struct {
			block *Block[int]
			users []Lane
		}
		var blocks []*live
		anyLane := rapid.SampledFrom(w.lanes)
		use := func(b *live, l *lane) {
			b.users, l.pending = append(b.users, l), append(l.pending, new(extent(b.block)))
		}
		pick := func(t *rapid.T) int {
			if len(blocks) == 0 {
				t.Skip()
			}
			return rapid.IntRange(0, len(blocks)-1).Draw(t, "block")
		}
		alloc := func(t *rapid.T) {
			l, size := anyLane.Draw(t, "lane"), rapid.OneOf(rapid.IntRange(1, 5*kiB), rapid.IntRange(1, 60*kiB)).Draw(t, "size")
			var on Lane = l
			if rapid.IntRange(0, 9).Draw(t, "ordered") == 9 {
				on, l = nil, nil
			}
			block, err := w.Alloc(on, size)
			if errors.Is(err, ErrOutOfMemory) {
				return
			} else if err != nil || block.Size != size || extent(block).offset%Alignment != 0 {
				t.Fatalf("got %+v, %v", block, err)
			}
			w.requireOrder(l, extent(block))
			if slices.ContainsFunc(blocks, func(b *live) bool { return overlap(extent(b.block), extent(block)) }) {
				t.Fatalf("%v is handed out twice", extent(block))
			}
			if blocks = append(blocks, &live{block: block}); l != nil {
				use(blocks[len(blocks)-1], l)
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"alloc":   alloc,
			"alloc 2": alloc,
			"use":     func(t *rapid.T) { use(blocks[pick(t)], anyLane.Draw(t, "lane")) },
			"free": func(t *rapid.T) {
				i := pick(t)
				w.Free(blocks[i].block, blocks[i].users...)
				blocks = slices.Delete(blocks, i, i+1)
			},
			"fail":  func(t *rapid.T) { w.flaky = rapid.IntRange(0, 3).Draw(t, "calls") },
			"stick": func(t *rapid.T) { anyLane.Draw(t, "lane").stuck = rapid.IntRange(0, 3).Draw(t, "stuck") == 3 },
			"trim":  func(t *rapid.T) { _ = w.Trim(anyLane.Draw(t, "lane")) },
			"retire": func(t *rapid.T) {
				if l := anyLane.Draw(t, "lane"); l.Drain() == nil {
					w.Retire(l)
				}
			},
			"": func(t *rapid.T) {
				used, stats := 0, w.Stats()
				for _, b := range blocks {
					if used += b.block.Size; b.block.Offset+b.block.Size > w.pages[b.block.Page] {
						t.Fatalf("%+v has lost its page", b.block)
					}
				}
				if w.fault != nil || stats.Used != used || stats.Reserved != w.held() || stats.Used+stats.Padding > stats.Reserved || stats.Peak < stats.Reserved {
					t.Fatalf("%v; %+v, with %d used and %d held", w.fault, stats, used, w.held())
				}
			},
		})
		for _, l := range w.lanes {
			l.stuck = false
		}
		for _, b := range blocks {
			w.Free(b.block, b.users...)
		}
		if _, err := w.Release(); err != nil || w.fault != nil || w.held() != 0 || w.Stats().Padding != 0 {
			t.Fatalf("%v, %v; %d bytes are still held: %+v", err, w.fault, w.held(), w.Stats())
		}
	})
}

func (w *world) must(t *testing.T, l, bytes int) *Block[int] {
	t.Helper()
	block, err := w.Alloc(w.lanes[l], bytes)
	if err != nil {
		t.Fatal(err)
	}
	return block
}

func (w *world) wantLog(t *testing.T, want ...string) {
	t.Helper()
	if diff := cmp.Diff(want, w.log); diff != "" {
		t.Error(diff)
	}
	w.log = nil
}

func TestSmallRequestsShareAPageAndCoalesce(t *testing.T) {
	w := newWorld(100 * kiB)
	var blocks []*Block[int]
	for range 16 {
		blocks = append(blocks, w.must(t, 0, kiB-1))
	}
	if got, want := w.Stats(), (Stats{Used: 16*kiB - 16, Padding: 16, Reserved: pageBytes, Peak: pageBytes}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	for _, i := range []int{5, 7, 4, 6} {
		w.Free(blocks[i], w.lanes[0])
	}
	if got := w.must(t, 0, 4*kiB); got.Offset != 4*kiB {
		t.Errorf("got %+v", got)
	}
	w.wantLog(t, "alloc 16")
}

func TestLargeRequestsGetExactPagesAndReuseOnlyTightOnes(t *testing.T) {
	w := newWorld(200 * kiB)
	for _, b := range []*Block[int]{w.must(t, 0, 5*kiB), w.must(t, 0, 28*kiB), w.must(t, 0, 24*kiB), w.must(t, 0, 29*kiB)} {
		w.Free(b, w.lanes[0])
	}
	w.wantLog(t, "alloc 5", "alloc 28", "alloc 24", "alloc 29")
	for _, want := range []int{24, 28, 20} { // 29 is over 1.4 times 20
		if got := w.pages[w.must(t, 0, 20*kiB).Page]; got != want*kiB {
			t.Errorf("got a page of %d bytes, want %d KiB", got, want)
		}
	}
}

func TestAReclaimWaitsReleasesWarnsAndTriesOnceMore(t *testing.T) {
	w := newWorld(100 * kiB)
	w.Free(w.must(t, 1, 60*kiB), w.lanes[1], w.lanes[2])
	w.log = nil
	w.must(t, 0, 70*kiB)
	w.wantLog(t, "alloc 70", "shed", "drain b", "drain c", "free 60", "warn", "alloc 70")

	_, err := w.Alloc(w.lanes[0], 31*kiB)
	w.wantLog(t, "alloc 31", "shed", "warn", "alloc 31")
	if !errors.Is(err, ErrOutOfMemory) || errors.Is(err, ErrTooBig) || w.Stats().Reclaims != 2 {
		t.Errorf("got %v, and %+v", err, w.Stats())
	}
}

func TestAReclaimLooksInThePoolAgain(t *testing.T) {
	w := newWorld(pageBytes)
	blocks := []*Block[int]{w.must(t, 0, 4*kiB), w.must(t, 0, 4*kiB), w.must(t, 0, 4*kiB), w.must(t, 0, 4*kiB)}
	w.Shed, w.log = func() { w.Free(blocks[2], w.lanes[0]) }, nil
	w.must(t, 0, 4*kiB)
	w.wantLog(t, "alloc 16", "alloc 4", "warn")
}

func TestASliceFallsBackToAnExactPage(t *testing.T) {
	w := newWorld(10 * kiB)
	w.must(t, 0, 2*kiB)
	w.wantLog(t, "alloc 16", "alloc 2")
}

func TestWhatCanNeverFitReclaimsNothing(t *testing.T) {
	w := newWorld(100 * kiB)
	for limit, bytes := range map[int]int{0: 100*kiB + 1, 50 * kiB: 50*kiB + 1} {
		w.SetLimit(limit)
		if _, err := w.Alloc(w.lanes[0], bytes); !errors.Is(err, ErrTooBig) || errors.Is(err, ErrOutOfMemory) {
			t.Errorf("got %v", err)
		}
	}
	w.wantLog(t)
}

func TestTheLimitReclaimsAsAFullDeviceDoes(t *testing.T) {
	w := newWorld(1000 * kiB)
	w.SetLimit(50 * kiB)
	w.Free(w.must(t, 0, 20*kiB), w.lanes[0])
	w.must(t, 0, 40*kiB)
	if _, err := w.Alloc(w.lanes[0], 20*kiB); !errors.Is(err, ErrOutOfMemory) || w.Stats().Peak != 40*kiB {
		t.Errorf("got %v, and %+v", err, w.Stats())
	}
}

func TestRetryIsForAShortageAloneAndHappensOnce(t *testing.T) {
	for failure, want := range map[error]int{nil: 1, errStuck: 1, ErrOutOfMemory: 2} {
		calls := 0
		if err := newWorld(kiB).Retry(func() error { calls++; return failure }); !errors.Is(err, failure) || calls != want {
			t.Errorf("%v was tried %d times, and gave %v", failure, calls, err)
		}
	}
}
