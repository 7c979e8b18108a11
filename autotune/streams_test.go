package autotune

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rs/zerolog"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/host"
	"github.com/gemmtune/gemmtune/internal/testkit"
)

// splitShape has a small output and a long K, so a GPU's winner splits K.
var splitShape = gemm.Shape{M: 16, N: 64, K: 16384, Type: gemm.BF16, Out: gemm.F32, TransB: true}

// splitInWorkspace excludes the families that add their partial sums in shared memory, and so need no workspace.
var splitInWorkspace = Options{Exclude: []string{"skinny", "hopper"}}

// countingOperands returns operands of ones, for which each run adds K to every element of C, exactly.
func countingOperands(t *testing.T, stream *device.Stream, s gemm.Shape, alloc func(int) device.Buffer) device.Operands {
	oneInBF16 := []byte{0x80, 0x3f}
	o := device.Operands{A: alloc(s.A().Bytes()), B: alloc(s.B().Bytes()), C: alloc(s.C().Bytes())}.Scaled(1, 1)
	for _, b := range []device.Buffer{o.A, o.B} {
		ok(t, stream.Upload(b, slices.Repeat(oneInBF16, b.Len()/2)))
	}
	ok(t, stream.Fill(o.C, 0))
	return o
}

// wantCount checks that C holds the sum of that many runs on the operands from countingOperands.
func wantCount(t *testing.T, stream *device.Stream, s gemm.Shape, o device.Operands, runs int) {
	t.Helper()
	got, err := device.DownloadFloats(stream, gemm.F32, o.C)
	ok(t, err)
	if slices.Min(got) != float32(runs*s.K) || slices.Max(got) != float32(runs*s.K) {
		t.Errorf("C counts from %g to %g runs, want %d", slices.Min(got)/float32(s.K), slices.Max(got)/float32(s.K), runs)
	}
}

func prepare(t *testing.T, e *Engine, shape gemm.Shape, streams ...*device.Stream) *Plan {
	t.Helper()
	plans, err := e.Prepare(t.Context(), []gemm.Shape{shape}, streams...)
	ok(t, err)
	return plans[0]
}

// prepareSplit returns a plan for splitShape that needs a workspace. The engine must have the options splitInWorkspace.
func prepareSplit(t *testing.T, e *Engine, streams ...*device.Stream) *Plan {
	t.Helper()
	plan := prepare(t, e, splitShape, streams...)
	if plan.Workspace() == 0 {
		t.Fatalf("%s needs no workspace, so the test would not exercise one", plan.Winner())
	}
	return plan
}

func TestTenThousandRunsNeverWaitForTheGPU(t *testing.T) {
	gpu := testkit.OpenGPU(t)
	e := open(t, gpu, splitInWorkspace)
	stream := testkit.Stream(t, e.Device())
	owner := testkit.Stream(t, e.Device())
	spin := testkit.SpinKernel(t, gpu)
	plan := prepareSplit(t, e, stream)
	o := countingOperands(t, owner, splitShape, func(bytes int) device.Buffer { return testkit.Alloc(t, owner, bytes) })
	ok(t, stream.Adopt(o.C))
	// The driver's queue holds about a thousand entries, so the runs go in batches. Each batch queues behind a
	// kernel that spins until it is released.
	for range 100 {
		release := testkit.Hold(t, spin, stream)
		for range 100 {
			ok(t, plan.Run(stream, o))
		}
		release()
	}
	wantCount(t, stream, splitShape, o, 10_000)
}

func TestProducerGEMMAndConsumerOnThreeStreams(t *testing.T) {
	testkit.EachDevice(t, func(t *testing.T, dev device.Device) {
		e := open(t, dev, Options{})
		wait := testkit.Delayer(t, dev)
		producer := testkit.Stream(t, e.Device())
		middle := testkit.Stream(t, e.Device())
		consumer := testkit.Stream(t, e.Device())
		first := gemm.Shape{M: 8, N: 16, K: 32, Type: gemm.F32}
		second := gemm.Shape{M: 8, N: 4, K: 16, Type: gemm.F32}
		plans, err := e.Prepare(t.Context(), []gemm.Shape{first, second}, middle, consumer)
		ok(t, err)
		ones, err := device.UploadFloats(producer, gemm.F32, slices.Repeat([]float32{1}, 32*16))
		ok(t, err)
		x := testkit.Alloc(t, producer, first.A().Bytes())
		hidden := testkit.Alloc(t, middle, first.C().Bytes())
		out := testkit.Alloc(t, consumer, second.C().Bytes())

		// Each stream in turn lags, so that every missing wait would let a stale value through.
		var want float32
		for round, slow := range slices.Repeat([]*device.Stream{producer, middle, consumer}, 2) {
			value := byte(0x3c + round%2*3)
			ok(t, wait(slow, 20*time.Millisecond))
			ok(t, producer.Fill(x, value))
			ok(t, plans[0].Run(middle, device.Operands{A: x, B: ones, C: hidden}))
			ok(t, plans[1].Run(consumer, device.Operands{A: hidden, B: ones, C: out}.Scaled(1, float32(min(round, 1)))))
			want += 32 * 16 * math.Float32frombits(uint32(value)*0x01010101)
		}
		got, err := device.DownloadFloats(producer, gemm.F32, out)
		ok(t, err)
		if slices.Min(got) < want*0.9999 || slices.Max(got) > want*1.0001 {
			t.Errorf("got %v, want all %g", got, want)
		}

		err = plans[0].Run(consumer, device.Operands{A: x, B: ones, C: hidden})
		testkit.Is(t, err, device.ErrNotOwned, "8x16x32", "the output")
		testkit.Is(t, consumer.Sync(), device.ErrNotOwned)
	})
}

func TestEveryLayoutRunsAtEveryOffsetWithNothingTimed(t *testing.T) {
	testkit.EachDevice(t, func(t *testing.T, dev device.Device) {
		e := open(t, dev, Options{Effort: Quick})
		for _, shape := range append(shapesToRun(), gemm.Shape{M: 512, N: 7, K: 128, Type: gemm.BF16}) {
			if shape.Type == gemm.BF16 && shape.K < 1000 {
				plan := dispatch(t, e, shape)
				races := e.Stats().Races
				for _, skew := range []int{0, 2, 8, 16} {
					multiply(t, plan, skew, 0.5, betaFor(shape, 2))
				}
				if e.Stats().Races != races {
					t.Fatalf("%v was raced again", shape)
				}
			}
		}
	})
}

// planWithFinalists returns a plan whose finalists are the given kernels, in order. Each launch adds the kernel's index to the
// returned log. A kernel with no Launch computes the right result.
func planWithFinalists(t testing.TB, o Options, kernels ...candidates.Kernel) (*Plan, *[]string) {
	log := new([]string)
	d := cache.Decision{Families: map[string]string{}, Key: cache.Key{Shape: small.Canonical()}}
	right := correct(t, host.Open(), small)
	for i, k := range kernels {
		name, outcome := fmt.Sprint(i), k.Launch
		k.Launch = func(s *device.Stream, o device.Operands, w device.Buffer) error {
			*log = append(*log, name)
			if outcome != nil {
				return outcome(s, o, w)
			}
			return right(s, o)
		}
		o.Families = append(o.Families, candidates.Single(name, "1", func(gemm.Shape) (candidates.Kernel, error) { return k, nil }))
		d.Families[name] = "1"
		d.Entrants = append(d.Entrants, cache.Entrant{Family: name, Outcome: cache.Finalist, Micros: float64(i + 1), Samples: 1})
	}
	plan, err := open(t, host.Open(), o).resolver.FromDecision(d)
	ok(t, err)
	return newPlan(plan), log
}

// failing returns a kernel whose launch only returns err, which may be nil.
func failing(err error) candidates.Kernel {
	return candidates.Kernel{Launch: func(*device.Stream, device.Operands, device.Buffer) error { return err }}
}

func TestAKernelThatCannotLaunchGivesWayToTheNextFinalist(t *testing.T) {
	refusing := failing(candidates.ErrRefused)
	needsWorkspace := candidates.Kernel{Workspace: 1 << 30}
	needsAlignment := candidates.Kernel{Alignment: 64}
	for want, kernels := range map[string][]candidates.Kernel{
		"[0 3]": {refusing, needsWorkspace, needsAlignment, {}, {}},
		"[1]":   {needsAlignment, refusing}, // and then the fallback
	} {
		plan, log := planWithFinalists(t, Options{MemoryLimit: 1 << 24}, kernels...)
		multiply(t, plan, 16, 1, 1)
		if fmt.Sprint(*log) != want {
			t.Errorf("%v were launched, want %s", *log, want)
		}
	}
}

func TestTryRunLaunchesTheWinnerOrNothing(t *testing.T) {
	broken := errors.New("the second of two kernels failed")
	for name, c := range map[string]struct {
		winner   candidates.Kernel
		skew     int
		noOutput bool
		launched string
		want     error
	}{
		"it runs":             {candidates.Kernel{Alignment: 16}, 16, false, "[0]", nil},
		"it is misaligned":    {candidates.Kernel{Alignment: 64}, 16, false, "[]", candidates.ErrRefused},
		"there is no room":    {candidates.Kernel{Workspace: 1 << 30}, 0, false, "[]", candidates.ErrRefused},
		"an operand is wrong": {candidates.Kernel{}, 0, true, "[]", candidates.ErrRefused},
		"it fails midway":     {failing(broken), 0, false, "[0]", broken},
	} {
		t.Run(name, func(t *testing.T) {
			plan, log := planWithFinalists(t, Options{MemoryLimit: 1 << 24}, c.winner, candidates.Kernel{})
			stream := testkit.Stream(t, plan.inner.Device())
			problem := testkit.NewProblem(small)
			o := problem.Upload(t, stream, c.skew, 1, 1)
			if c.noOutput {
				o.C = device.Buffer{}
			}

			err := plan.TryRun(stream, o)
			wantRefusal := errors.Is(c.want, candidates.ErrRefused)
			if !errors.Is(err, c.want) || errors.Is(err, candidates.ErrRefused) != wantRefusal || fmt.Sprint(*log) != c.launched {
				t.Errorf("%v were launched, and the error is %v", *log, err)
			}
			ok(t, stream.Sync())
			if err == nil {
				_, err = problem.Verify(stream, o)
				ok(t, err)
			}
		})
	}
}

func TestARefusalIsLoggedOnceAndLeavesNothingForSync(t *testing.T) {
	var log strings.Builder
	refuse := func(s *device.Stream, _ device.Operands, _ device.Buffer) error {
		err := s.Enqueue(device.Access{}, func() error { return errors.New("too many threads") })
		return fmt.Errorf("%w: %w", candidates.ErrRefused, err)
	}
	plan, _ := planWithFinalists(t, Options{Logger: new(zerolog.New(&log))}, candidates.Kernel{Launch: refuse})
	multiply(t, plan, 0, 1, 0)
	multiply(t, plan, 0, 1, 0)
	if strings.Count(log.String(), "too many threads") != 1 || !strings.Contains(log.String(), slowerKernelWarning) {
		t.Errorf("the log is %s", &log)
	}
}

func TestALaunchThatMayHaveWrittenCIsNotRetried(t *testing.T) {
	broken := errors.New("the second of two kernels failed")
	plan, log := planWithFinalists(t, Options{}, failing(broken), candidates.Kernel{})
	stream := testkit.Stream(t, plan.inner.Device())
	testkit.Is(t, plan.Run(stream, testkit.NewProblem(small).Upload(t, stream, 0, 1, 1)), broken)
	testkit.Is(t, stream.Sync(), broken, "running 16x64x128")
	if len(*log) != 1 {
		t.Errorf("%v were launched", *log)
	}
}

func TestACallersWorkspaceIsUsedInPlaceOfTheStreams(t *testing.T) {
	var got device.Buffer
	recordWorkspace := func(_ *device.Stream, o device.Operands, w device.Buffer) error {
		got = w
		if o.Workspace.Len() != 0 {
			return errors.New("the operands still carry it")
		}
		return nil
	}
	plan, _ := planWithFinalists(t, Options{}, candidates.Kernel{Workspace: 1000, Launch: recordWorkspace})
	stream := testkit.Stream(t, plan.inner.Device())
	o := testkit.NewProblem(small).Upload(t, stream, 0, 1, 0)
	o.Workspace = testkit.Alloc(t, stream, plan.Workspace())
	ok(t, plan.Run(stream, o))
	if got != o.Workspace {
		t.Errorf("the kernel got %v", got)
	}
	o.Workspace = o.Workspace.Slice(0, 999)
	testkit.Is(t, plan.Run(stream, o), device.ErrInvalidOperand, "Workspace has 999 bytes and needs 1000")
	testkit.Is(t, stream.Sync(), device.ErrInvalidOperand)
}

func TestTheWorkspaceCanBeCapped(t *testing.T) {
	testkit.EachDevice(t, func(t *testing.T, dev device.Device) {
		greedy := candidates.Single("greedy", "1", func(gemm.Shape) (candidates.Kernel, error) {
			k := failing(nil)
			k.Workspace = 1
			return k, nil
		})
		plan := dispatch(t, open(t, dev, Options{MaxWorkspace: NoWorkspace, Families: []candidates.Family{greedy}}), splitShape)
		got := entrant(t, plan.Decision(), "greedy")
		multiply(t, plan, 0, 1, 0)
		explained := strings.Contains(got.Reason, "needs 1 bytes of workspace, and may have 0")
		if plan.Workspace() != 0 || !plan.Decision().Default().Timed() || !explained {
			t.Errorf("%s needs %d bytes, in %+v", plan.Winner(), plan.Workspace(), plan.Decision())
		}
	})
}

func TestCloseFinishesTheWorkInFlightAndFreesEverything(t *testing.T) {
	gpu := testkit.OpenGPU(t)
	foreign := testkit.Foreign{T: t, GPU: gpu}
	reader := testkit.Stream(t, gpu)
	wait := testkit.Delayer(t, gpu)
	o := countingOperands(t, reader, splitShape, foreign.Alloc)
	ok(t, reader.Sync())
	var free [3]int
	for round := range free {
		e := open(t, gpu, splitInWorkspace)
		plan := prepareSplit(t, e)
		for _, closeFirst := range []bool{true, false} {
			stream, err := e.Device().NewStream()
			ok(t, err)
			_, err = stream.Alloc(1 << 30)
			ok(t, errors.Join(err, wait(stream, 50*time.Millisecond)))
			for range 100 {
				ok(t, plan.Run(stream, o))
			}
			if closeFirst {
				ok(t, stream.Close())
			}
		}
		ok(t, e.Close())
		wantCount(t, reader, splitShape, o, 200*(round+1))
		free[round] = testkit.FreeBytes(t, gpu)
	}
	// The first round loads kernels that the process keeps.
	if free[2] < free[1]-8<<20 {
		t.Errorf("the free bytes after each round are %v", free)
	}
}
