package autotune

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gemmtune/gemmtune/cuda"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/testkit"
)

// soak is a small server, which handles many requests at once on a device with little free memory.
type soak struct {
	engine   *Engine
	streams  []*device.Stream
	problems []*testkit.Problem
	room     int

	right, outOfMemory atomic.Int64
}

// TestSoak runs for GEMMTUNE_TEST_SOAK, or two seconds, after a warm-up that meets every shape cold.
func TestSoak(t *testing.T) {
	length, err := time.ParseDuration(cmp.Or(os.Getenv("GEMMTUNE_TEST_SOAK"), "2s"))
	ok(t, err)
	testkit.EachDevice(t, func(t *testing.T, dev device.Device) {
		s := &soak{engine: open(t, dev, Options{Effort: Quick}), room: 32 << 20}
		for range 8 {
			s.streams = append(s.streams, testkit.Stream(t, s.engine.Device()))
		}
		length := length
		if _, isGPU := dev.(*cuda.Device); isGPU {
			s.room = testkit.FillMemory(t, s.streams[0], 1<<30)
		} else {
			s.engine.Device().Memory().SetLimit(s.room)
			length = min(length, 2*time.Second)
		}
		random := rand.New(rand.NewPCG(4, 2))
		for range 40 {
			s.problems = append(s.problems, testkit.NewProblem(randomShape(random)))
		}

		s.serve(t, 1, func(served int) bool { return served < len(s.problems) })
		run := func(seed uint64, d time.Duration) footprint {
			deadline := time.Now().Add(d)
			s.serve(t, seed, func(int) bool { return time.Now().Before(deadline) })
			return s.footprint(t)
		}
		before := run(2, length/4)
		after := run(3, length)
		stats := s.engine.Device().Memory().Stats()
		t.Logf("%d results were right and %d requests found no room, with %d reclaims; %+v became %+v",
			s.right.Load(), s.outOfMemory.Load(), stats.Reclaims, before, after)
		if s.right.Load() < 1000 || stats.Reclaims == 0 {
			t.Error("the load was too light to show anything")
		}
		deviceGrew := after.used != before.used || after.deviceFree < before.deviceFree-32<<20
		hostGrew := after.heap > before.heap+1<<20 || after.resident > before.resident+64<<20
		if deviceGrew || hostGrew {
			t.Error("memory grew")
		}
	})
}

func randomShape(random *rand.Rand) gemm.Shape {
	unit := []int{1, 8, 8}[random.IntN(3)]
	size := func(most int) int { return unit * (1 + random.IntN(most/unit)) }
	return gemm.Shape{
		M: size(48), N: size(64), K: size(64 << random.IntN(7)), Batch: 1 + random.IntN(2),
		Type: gemm.Type(1 + random.IntN(3)), TransA: random.IntN(3) == 0, TransB: random.IntN(2) == 0,
		Epilogue: gemm.Epilogue(random.IntN(4)),
	}
}

func (s *soak) serve(t *testing.T, seed uint64, more func(served int) bool) {
	var wg sync.WaitGroup
	for worker := range 32 {
		wg.Go(func() {
			random := rand.New(rand.NewPCG(seed, uint64(worker)))
			for served := 0; more(served) && !t.Failed(); served++ {
				switch err := s.request(random, s.problems[(worker+served)%len(s.problems)]); {
				case err == nil:
					s.right.Add(1)
				case errors.Is(err, errNoRoom):
					s.outOfMemory.Add(1)
				default:
					t.Error(err)
				}
			}
		})
	}
	wg.Wait()
}

var errNoRoom = errors.New("no room for the request's buffers")

// request uploads on one stream, multiplies on another, and reads back and frees on a third.
func (s *soak) request(random *rand.Rand, p *testkit.Problem) (err error) {
	pick := func() *device.Stream { return s.streams[random.IntN(len(s.streams))] }
	producer, worker, consumer := pick(), pick(), pick()
	var held []device.Buffer
	defer func() {
		for _, b := range held {
			if freeErr := consumer.Free(b); freeErr != nil {
				err = freeErr
			}
		}
	}()
	alloc := func(bytes int) (device.Buffer, error) {
		b, err := producer.Alloc(bytes)
		held = append(held, b)
		if errors.Is(err, device.ErrOutOfMemory) {
			err = errNoRoom
		}
		return b, err
	}
	if random.IntN(16) == 0 { // activations, of ever different sizes
		big, err := alloc(1 + random.IntN(s.room/2))
		if err != nil {
			return err
		}
		if err := producer.Fill(big.Slice(0, min(big.Len(), 1<<20)), 0xff); err != nil {
			return err
		}
	}
	o, err := p.Place(producer, alloc, 16*random.IntN(2), 1, float32(random.IntN(2)))
	if err != nil {
		return err
	}
	plan, err := s.engine.Dispatch(p.Shape)
	if err != nil {
		return err
	}
	runtime.Gosched()
	if err := errors.Join(worker.Adopt(o.C), plan.Run(worker, o)); err != nil {
		return fmt.Errorf("%s: %w", plan.Winner(), err)
	}
	_, err = p.Verify(consumer, o)
	return err
}

// footprint is the memory in use, in bytes.
type footprint struct {
	used       int // by the allocator's buffers
	deviceFree int // as the driver reports it, or zero on the host
	heap       int // Go's
	resident   int // the whole process's
}

func (s *soak) footprint(t *testing.T) (f footprint) {
	dev := s.engine.Device()
	_, err := dev.Memory().Release()
	ok(t, err)
	if gpu, isGPU := dev.(*cuda.Device); isGPU {
		f.deviceFree = testkit.FreeBytes(t, gpu)
	}
	debug.FreeOSMemory()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	f.used = dev.Memory().Stats().Used
	f.heap = int(stats.HeapAlloc)
	if text, err := os.ReadFile("/proc/self/statm"); err == nil && f.deviceFree != 0 { // the driver's own memory shows only here
		var size int
		_, err = fmt.Sscan(string(text), &size, &f.resident)
		ok(t, err)
		f.resident *= os.Getpagesize()
	}
	return f
}
