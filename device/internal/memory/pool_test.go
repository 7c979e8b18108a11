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

var errStuck = errors.New("the stream cannot be waited for")

// world is a pool on a small simulated device, whose streams run nothing until they are drained.
// A page is identified by the address of its first byte, and no address is used twice.
type world struct {
	*Pool[int]
	pages    map[int]int // the size of each allocated page
	next     int         // the address of the next page
	failures int         // the number of storage allocations that will fail even if there is room
	streams  []*fakeStream
	log      []string
	fault    error // the latest violation of an invariant
}

type fakeStream struct {
	w         *world
	name      string
	stuck     bool    // makes every wait fail
	pending   []*span // the memory that the stream's unfinished work uses
	waitedFor []*span // the pending uses on other streams that this stream is ordered after
}

func newWorld(capacity int) *world {
	w := &world{pages: map[int]int{}}
	w.Pool = &Pool[int]{Config: Config[int]{
		Storage: storage{w}, Capacity: capacity, PageBytes: pageBytes,
		FreeIdle:     func() { w.log = append(w.log, "free idle") },
		AfterReclaim: func(error, int) { w.log = append(w.log, "warn") },
	}}
	for _, name := range []string{"a", "b", "c"} {
		w.streams = append(w.streams, &fakeStream{w: w, name: name})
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
	s.failures--
	if s.failures >= 0 || s.held()+bytes > s.Capacity {
		return 0, ErrOutOfMemory
	}
	page := s.next
	s.pages[page] = bytes
	s.next += bytes
	return page, nil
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

// requireOrder records a fault if another stream may still be using memory that is being handed to a stream,
// or back to the device if to is nil.
func (w *world) requireOrder(to *fakeStream, s span) {
	for _, stream := range w.streams {
		for _, use := range stream.pending {
			ordered := stream == to || to != nil && slices.Contains(to.waitedFor, use)
			if overlap(*use, s) && !ordered {
				w.fault = fmt.Errorf("%v was handed on while stream %s may be using %v", s, stream.name, *use)
			}
		}
	}
}

func (stream *fakeStream) WaitFor(other Stream) error {
	leader := other.(*fakeStream)
	if stream.stuck || leader.stuck {
		return errStuck
	}
	stream.waitedFor = slices.Concat(stream.waitedFor, leader.pending, leader.waitedFor)
	return nil
}

func (stream *fakeStream) Drain() error {
	if stream.stuck {
		return errStuck
	}
	stream.w.log = append(stream.w.log, "drain "+stream.name)
	done := slices.Concat(stream.pending, stream.waitedFor)
	for _, other := range stream.w.streams {
		other.pending = slices.DeleteFunc(other.pending, func(use *span) bool { return slices.Contains(done, use) })
	}
	stream.waitedFor = nil
	return nil
}

func extent(b *Block[int]) span { return span{b.Page + b.Offset, b.Size} }

func TestNoSequenceOfCallsReusesBusyMemoryOrLeaks(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(128 * kiB)
		type live struct {
			block *Block[int]
			users []Stream
		}
		var blocks []*live
		anyStream := rapid.SampledFrom(w.streams)
		use := func(b *live, stream *fakeStream) {
			b.users = append(b.users, stream)
			stream.pending = append(stream.pending, new(extent(b.block)))
		}
		pick := func(t *rapid.T) int {
			if len(blocks) == 0 {
				t.Skip()
			}
			return rapid.IntRange(0, len(blocks)-1).Draw(t, "block")
		}
		alloc := func(t *rapid.T) {
			stream := anyStream.Draw(t, "stream")
			size := rapid.OneOf(rapid.IntRange(1, 5*kiB), rapid.IntRange(1, 60*kiB)).Draw(t, "size")
			var on Stream = stream
			if rapid.IntRange(0, 9).Draw(t, "ordered") == 9 {
				on, stream = nil, nil
			}
			block, err := w.Alloc(on, size)
			if errors.Is(err, ErrOutOfMemory) {
				return
			} else if err != nil || block.Size != size || extent(block).offset%Alignment != 0 {
				t.Fatalf("got %+v, %v", block, err)
			}
			w.requireOrder(stream, extent(block))
			if slices.ContainsFunc(blocks, func(b *live) bool { return overlap(extent(b.block), extent(block)) }) {
				t.Fatalf("%v is handed out twice", extent(block))
			}
			blocks = append(blocks, &live{block: block})
			if stream != nil {
				use(blocks[len(blocks)-1], stream)
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"alloc":   alloc,
			"alloc 2": alloc,
			"use":     func(t *rapid.T) { use(blocks[pick(t)], anyStream.Draw(t, "stream")) },
			"free": func(t *rapid.T) {
				i := pick(t)
				w.Free(blocks[i].block, blocks[i].users...)
				blocks = slices.Delete(blocks, i, i+1)
			},
			"fail":  func(t *rapid.T) { w.failures = rapid.IntRange(0, 3).Draw(t, "calls") },
			"stick": func(t *rapid.T) { anyStream.Draw(t, "stream").stuck = rapid.IntRange(0, 3).Draw(t, "stuck") == 3 },
			"trim":  func(t *rapid.T) { _ = w.Trim(anyStream.Draw(t, "stream")) },
			"retire": func(t *rapid.T) {
				if stream := anyStream.Draw(t, "stream"); stream.Drain() == nil {
					w.RemoveStream(stream)
				}
			},
			"": func(t *rapid.T) {
				used, stats := 0, w.Stats()
				for _, b := range blocks {
					used += b.block.Size
					if b.block.Offset+b.block.Size > w.pages[b.block.Page] {
						t.Fatalf("%+v has lost its page", b.block)
					}
				}
				accurate := stats.Used == used && stats.Reserved == w.held()
				consistent := stats.Used+stats.Padding <= stats.Reserved && stats.Peak >= stats.Reserved
				if w.fault != nil || !accurate || !consistent {
					t.Fatalf("%v; %+v, with %d used and %d held", w.fault, stats, used, w.held())
				}
			},
		})
		for _, stream := range w.streams {
			stream.stuck = false
		}
		for _, b := range blocks {
			w.Free(b.block, b.users...)
		}
		if _, err := w.Release(); err != nil || w.fault != nil || w.held() != 0 || w.Stats().Padding != 0 {
			t.Fatalf("%v, %v; %d bytes are still held: %+v", err, w.fault, w.held(), w.Stats())
		}
	})
}

func (w *world) mustAlloc(t *testing.T, stream, bytes int) *Block[int] {
	t.Helper()
	block, err := w.Alloc(w.streams[stream], bytes)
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
		blocks = append(blocks, w.mustAlloc(t, 0, kiB-1))
	}
	if got, want := w.Stats(), (Stats{Used: 16*kiB - 16, Padding: 16, Reserved: pageBytes, Peak: pageBytes}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	for _, i := range []int{5, 7, 4, 6} {
		w.Free(blocks[i], w.streams[0])
	}
	if got := w.mustAlloc(t, 0, 4*kiB); got.Offset != 4*kiB {
		t.Errorf("got %+v", got)
	}
	w.wantLog(t, "alloc 16")
}

func TestLargeRequestsGetExactPagesAndReuseOnlyTightOnes(t *testing.T) {
	w := newWorld(200 * kiB)
	for _, b := range []*Block[int]{w.mustAlloc(t, 0, 5*kiB), w.mustAlloc(t, 0, 28*kiB), w.mustAlloc(t, 0, 24*kiB), w.mustAlloc(t, 0, 29*kiB)} {
		w.Free(b, w.streams[0])
	}
	w.wantLog(t, "alloc 5", "alloc 28", "alloc 24", "alloc 29")
	for _, want := range []int{24, 28, 20} { // 29 is over 1.4 times 20
		if got := w.pages[w.mustAlloc(t, 0, 20*kiB).Page]; got != want*kiB {
			t.Errorf("got a page of %d bytes, want %d KiB", got, want)
		}
	}
}

func TestAReclaimWaitsReleasesWarnsAndTriesOnceMore(t *testing.T) {
	w := newWorld(100 * kiB)
	w.Free(w.mustAlloc(t, 1, 60*kiB), w.streams[1], w.streams[2])
	w.log = nil
	w.mustAlloc(t, 0, 70*kiB)
	w.wantLog(t, "alloc 70", "free idle", "drain b", "drain c", "free 60", "warn", "alloc 70")

	_, err := w.Alloc(w.streams[0], 31*kiB)
	w.wantLog(t, "alloc 31", "free idle", "warn", "alloc 31")
	if !errors.Is(err, ErrOutOfMemory) || errors.Is(err, ErrTooBig) || w.Stats().Reclaims != 2 {
		t.Errorf("got %v, and %+v", err, w.Stats())
	}
}

func TestAReclaimLooksInThePoolAgain(t *testing.T) {
	w := newWorld(pageBytes)
	blocks := []*Block[int]{w.mustAlloc(t, 0, 4*kiB), w.mustAlloc(t, 0, 4*kiB), w.mustAlloc(t, 0, 4*kiB), w.mustAlloc(t, 0, 4*kiB)}
	w.FreeIdle = func() { w.Free(blocks[2], w.streams[0]) }
	w.log = nil
	w.mustAlloc(t, 0, 4*kiB)
	w.wantLog(t, "alloc 16", "alloc 4", "warn")
}

func TestASmallRequestFallsBackToADedicatedPage(t *testing.T) {
	w := newWorld(10 * kiB)
	w.mustAlloc(t, 0, 2*kiB)
	w.wantLog(t, "alloc 16", "alloc 2")
}

func TestWhatCanNeverFitReclaimsNothing(t *testing.T) {
	w := newWorld(100 * kiB)
	for limit, bytes := range map[int]int{0: 100*kiB + 1, 50 * kiB: 50*kiB + 1} {
		w.SetLimit(limit)
		if _, err := w.Alloc(w.streams[0], bytes); !errors.Is(err, ErrTooBig) || errors.Is(err, ErrOutOfMemory) {
			t.Errorf("got %v", err)
		}
	}
	w.wantLog(t)
}

func TestTheLimitReclaimsAsAFullDeviceDoes(t *testing.T) {
	w := newWorld(1000 * kiB)
	w.SetLimit(50 * kiB)
	w.Free(w.mustAlloc(t, 0, 20*kiB), w.streams[0])
	w.mustAlloc(t, 0, 40*kiB)
	if _, err := w.Alloc(w.streams[0], 20*kiB); !errors.Is(err, ErrOutOfMemory) || w.Stats().Peak != 40*kiB {
		t.Errorf("got %v, and %+v", err, w.Stats())
	}
}

func TestRetryRepeatsOnceAndOnlyWhenOutOfMemory(t *testing.T) {
	for failure, want := range map[error]int{nil: 1, errStuck: 1, ErrOutOfMemory: 2} {
		calls := 0
		if err := newWorld(kiB).Retry(func() error { calls++; return failure }); !errors.Is(err, failure) || calls != want {
			t.Errorf("%v was tried %d times, and gave %v", failure, calls, err)
		}
	}
}
