package preload

import (
	"errors"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/gemmtune/gemmtune/autotune"
	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/store"
	"github.com/gemmtune/gemmtune/internal/testkit"
)

var ok = testkit.OK

func openOnGPU(t *testing.T, o autotune.Options) *autotune.Engine {
	o.Device, o.NoShipped, o.OnMiss = testkit.GPU, true, autotune.Untimed
	e, err := autotune.Open(o)
	ok(t, err)
	t.Cleanup(func() { ok(t, e.Close()) })
	return e
}

// planWithWorkspace returns a plan that copies its operands to a workspace, whose size grows with M.
func planWithWorkspace(t *testing.T, m int) *autotune.Plan {
	shape := gemm.Shape{M: m, N: 257, K: 263, Type: gemm.BF16}
	untimed, err := openOnGPU(t, autotune.Options{DB: autotune.InMemory}).Dispatch(shape)
	ok(t, err)
	d := testkit.Rigged(untimed.Decision(), rand.New(rand.NewPCG(1, 2)))
	d.Entrants = slices.DeleteFunc(d.Entrants, func(e cache.Entrant) bool { return e.Family != "realign" })
	db, err := store.Open(filepath.Join(t.TempDir(), "rigged.db"))
	ok(t, err)
	ok(t, db.Put(t.Context(), d))

	plan, err := openOnGPU(t, autotune.Options{DB: db.Path()}).Dispatch(shape)
	ok(t, err)
	if plan.Workspace() == 0 {
		t.Fatalf("%s needs no workspace", plan.Winner())
	}
	return plan
}

// newStreams returns what the router would have for the GPU. Like the router, it never closes it, because closing
// would touch the streams that the test has destroyed.
func newStreams(t *testing.T, memoryLimit int) *gpuStreams {
	var e engine
	ok(t, e.openStreams(0, settings{memory: memoryLimit}))
	return e.streams.(*gpuStreams)
}

// start uploads a problem, and returns its operands as borrowed memory and a function that checks the result.
func start(t *testing.T, stream *device.Stream, plan *autotune.Plan) (_ device.Operands, verify func()) {
	problem := testkit.NewProblem(plan.Shape())
	owned := problem.Upload(t, stream, 0, 1, 0)
	borrow := func(b device.Buffer) device.Buffer { return device.Borrow(b.Addr(), b.Len()) }
	return device.Operands{A: borrow(owned.A), B: borrow(owned.B), C: borrow(owned.C)}, func() {
		t.Helper()
		_, err := problem.Verify(stream, owned)
		ok(t, err)
	}
}

func TestAWorkspaceGrowsBehindQueuedWorkAndOutlivesItsStream(t *testing.T) {
	program := testkit.OpenGPU(t)
	plans := []*autotune.Plan{planWithWorkspace(t, 129), planWithWorkspace(t, 1025), planWithWorkspace(t, 515)}
	streams := newStreams(t, defaultMemory)
	delay := testkit.Delayer(t, program)

	// Each round's streams are destroyed when it ends, so the driver may give their handles to the next round's.
	for range 5 {
		t.Run("round", func(t *testing.T) {
			foreign := testkit.Foreign{T: t, GPU: program}
			var checks []func()
			for _, stream := range []*device.Stream{foreign.Stream(program), foreign.Stream(program)} {
				for _, plan := range plans {
					o, verify := start(t, stream, plan)
					ok(t, delay(stream, 5*time.Millisecond))
					ok(t, streams.run(stream.Handle(), plan, o))
					checks = append(checks, verify)
				}
			}
			for _, verify := range checks {
				verify()
			}
		})
		// This waits for every stream that the allocator knows of, so it must know of none that is destroyed.
		_, err := streams.gpu.Memory().Release()
		ok(t, err)
	}
}

func TestAStreamWaitsForTheLastUserOfItsWorkspace(t *testing.T) {
	foreign := testkit.Foreign{T: t, GPU: testkit.OpenGPU(t)}
	small, large := planWithWorkspace(t, 129), planWithWorkspace(t, 1025)
	delay := testkit.Delayer(t, foreign.GPU)
	const queuedWork = 200 * time.Millisecond

	for name, second := range map[string]*autotune.Plan{"the same workspace": small, "a larger one": large} {
		t.Run(name, func(t *testing.T) {
			streams := newStreams(t, defaultMemory)
			destroyed, successor := foreign.Stream(foreign.GPU), foreign.Stream(foreign.GPU)
			first, verifyFirst := start(t, destroyed, small)
			next, verifyNext := start(t, successor, second)
			begin, err := foreign.GPU.NewEvent()
			ok(t, err)
			end, err := foreign.GPU.NewEvent()
			ok(t, err)

			ok(t, begin.Record(destroyed))
			ok(t, delay(destroyed, queuedWork))
			ok(t, streams.run(destroyed.Handle(), small, first))
			// The driver cannot be made to reuse a handle, so the test moves what is kept for it to another stream.
			kept := streams.byHandle[destroyed.Handle()]
			kept.Stream, err = streams.gpu.BorrowStream(successor.Handle())
			ok(t, err)
			ok(t, streams.run(destroyed.Handle(), second, next))
			ok(t, end.Record(successor))

			elapsed, err := end.Since(begin)
			ok(t, errors.Join(err, begin.Close(), end.Close()))
			if elapsed < queuedWork {
				t.Errorf("the second GEMM ended after %v, before the first began", elapsed)
			}
			verifyFirst()
			verifyNext()
		})
	}
}

func TestAGraphKeepsItsWorkspaceWhileTheEagerOneGrows(t *testing.T) {
	foreign := testkit.Foreign{T: t, GPU: testkit.OpenGPU(t)}
	small, large := planWithWorkspace(t, 129), planWithWorkspace(t, 1025)
	streams := newStreams(t, defaultMemory)
	stream := foreign.Stream(foreign.GPU)

	captured, verifyCaptured := start(t, stream, small)
	eager, verifyEager := start(t, stream, large)
	launch, _ := foreign.Capture(stream, func() { ok(t, streams.run(stream.Handle(), small, captured)) })
	ok(t, streams.run(stream.Handle(), large, eager))
	launch(stream)
	verifyCaptured()
	verifyEager()
}

func TestAWorkspaceOverTheLimitIsRefusedAndASmallerOneStillWorks(t *testing.T) {
	foreign := testkit.Foreign{T: t, GPU: testkit.OpenGPU(t)}
	small, large := planWithWorkspace(t, 129), planWithWorkspace(t, 100_001)
	limit := large.Workspace() - 1
	streams := newStreams(t, limit)
	stream := foreign.Stream(foreign.GPU)

	o, verify := start(t, stream, small)
	ok(t, streams.run(stream.Handle(), small, o))
	shape := large.Shape()
	tooLarge := device.Operands{A: foreign.Alloc(shape.A().Bytes()), B: foreign.Alloc(shape.B().Bytes()), C: foreign.Alloc(shape.C().Bytes())}
	err := streams.run(stream.Handle(), large, tooLarge)
	testkit.Is(t, err, candidates.ErrRefused)
	if peak := streams.gpu.Memory().Stats().Peak; reasonOf(err) != reasonNoMemory || peak > limit {
		t.Errorf("with %d bytes reserved, the error is %v", peak, err)
	}
	ok(t, streams.run(stream.Handle(), small, o))
	verify()
}
