package autotune

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"github.com/google/go-cmp/cmp"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/candidates/registry"
	"github.com/gemmtune/gemmtune/internal/testkit"
)

// delay returns a step that takes the device a while.
func delay(t *testing.T, dev device.Device, d time.Duration) runFunc {
	wait := testkit.Delayer(t, dev)
	return func(s *device.Stream, _ device.Operands) error { return wait(s, d) }
}

// erratic returns a step that takes the device far longer every third time.
func erratic(t *testing.T, dev device.Device) runFunc {
	wait := testkit.Delayer(t, dev)
	launches := 0
	return func(s *device.Stream, _ device.Operands) error {
		launches++
		return wait(s, []time.Duration{1, 1, 60}[launches%3]*time.Millisecond)
	}
}

// outOfBounds returns the memory at an offset from a buffer, as a faulty kernel would reach it.
func outOfBounds(b device.Buffer, offset, size int) device.Buffer {
	if data := b.Bytes(); data != nil {
		return device.BorrowHost(unsafe.Slice((*byte)(unsafe.Add(unsafe.Pointer(&data[0]), offset)), size))
	}
	return device.Borrow(b.Addr()+uintptr(offset), size)
}

func TestTuningLeavesTheCallersDataAlone(t *testing.T) {
	testkit.EachDevice(t, func(t *testing.T, dev device.Device) {
		db := tempDB(t)
		stream := testkit.Stream(t, dev)
		problem := testkit.NewProblem(small)
		var results [][]float32
		for _, want := range []Source{Tuned, Cached} {
			operands := problem.Upload(t, stream, 0, 1, 1)
			plan := dispatch(t, open(t, dev, Options{DB: db}), small)
			if plan.Source() != want {
				t.Fatalf("the source is %s, want %s", plan.Source(), want)
			}
			ok(t, plan.Run(stream, operands))
			result, err := problem.Verify(stream, operands)
			ok(t, err)
			results = append(results, result.Values)
		}
		if diff := cmp.Diff(results[0], results[1]); diff != "" {
			t.Errorf("C differs between a cold and a warm database:\n%s", diff)
		}
	})
}

func TestAWrongCandidateNeverWins(t *testing.T) {
	testkit.EachDevice(t, func(t *testing.T, dev device.Device) {
		right := correct(t, dev, small)
		half := correct(t, dev, withM(small, small.M/2))
		corruptOneElement := func(s *device.Stream, o device.Operands) error {
			one := o.C.Slice(2*777, 2*778)
			bits := make([]byte, 2)
			err := s.Download(bits, one)
			bits[0] ^= 0x10 // an eighth of the value's leading bit
			return errors.Join(err, s.Upload(one, bits))
		}
		zero := func(where func(device.Operands) device.Buffer) runFunc {
			return func(s *device.Stream, o device.Operands) error { return s.Fill(where(o), 0) }
		}
		scaled := func(f func(alpha, beta float32) (float32, float32)) runFunc {
			return func(s *device.Stream, o device.Operands) error { return right(s, o.Scaled(f(o.Alpha(), o.Beta()))) }
		}
		pastC := func(o device.Operands) device.Buffer { return outOfBounds(o.C, o.C.Len(), 2) }
		beforeC := func(o device.Operands) device.Buffer { return outOfBounds(o.C, -2, 2) }
		inputB := func(o device.Operands) device.Buffer { return o.B }
		ignoreBeta := func(alpha, _ float32) (float32, float32) { return alpha, 0 }
		ignoreAlpha := func(_, beta float32) (float32, float32) { return 1, beta }
		ignoreAlphaIfBetaIsZero := func(alpha, beta float32) (float32, float32) {
			if beta == 0 {
				return 1, beta
			}
			return alpha, beta
		}
		alwaysReadC := func(alpha, beta float32) (float32, float32) { return alpha, max(beta, 1e-30) }

		faulty := []struct {
			candidates.Family
			reason string
		}{
			{
				Family: candidate("one-element", right, corruptOneElement),
				reason: "1 of 1024 elements are off with alpha 1 and beta 0; batch 0, row 12, column 9",
			},
			{Family: candidate("half", half), reason: "512 of 1024 elements are off"},
			{Family: candidate("past", right, zero(pastC)), reason: "writes outside C"},
			{Family: candidate("before", right, zero(beforeC)), reason: "writes outside C"},
			{Family: candidate("scribbler", right, zero(inputB)), reason: "writes to its inputs"},
			{Family: candidate("no-beta", scaled(ignoreBeta)), reason: "beta 1.25"},
			{Family: candidate("no-alpha", scaled(ignoreAlpha)), reason: "alpha -0.75"},
			{Family: candidate("fast-path", scaled(ignoreAlphaIfBetaIsZero)), reason: "alpha 0.5 and beta 0"},
			{Family: candidate("reads-c", scaled(alwaysReadC)), reason: "is NaN"},
		}

		// Each faulty candidate is faster than the honest one, as the control at the end shows.
		options := Options{DB: tempDB(t), Exclude: registry.Names()}
		for _, f := range faulty {
			options.Families = append(options.Families, f.Family)
		}
		options.Families = append(options.Families, candidate("honest", right, delay(t, dev, 2*time.Millisecond)))
		if plan := dispatch(t, open(t, dev, options), small); plan.Winner() != "honest" {
			t.Errorf("%s won", plan.Winner())
		}
		decision := stored(t, options.DB)[0]
		for _, f := range faulty {
			if e := entrant(t, decision, f.Name()); e.Outcome != cache.Wrong || e.Timed() || !strings.Contains(e.Reason, f.reason) {
				t.Errorf("got %+v, want it wrong because %q", e, f.reason)
			}
		}
		options.Families = append(options.Families, candidate("control", right))
		if plan := dispatch(t, open(t, dev, options), small); plan.Winner() != "control" {
			t.Errorf("%s beat the control", plan.Winner())
		}
	})
}

func TestOneKeyIsRacedOnce(t *testing.T) {
	testkit.EachDevice(t, func(t *testing.T, dev device.Device) {
		var races atomic.Int32
		e := open(t, dev, Options{Force: true, Families: []candidates.Family{observer(func(gemm.Shape) { races.Add(1) })}})
		plans := make([]*Plan, 64)
		errs := make([]error, 64)
		var wg sync.WaitGroup
		for i := range plans {
			equivalent := small
			equivalent.LDA = i % 2 * small.K
			equivalent.Batch = i / 2 % 2
			wg.Go(func() { plans[i], errs[i] = e.Dispatch(equivalent) })
		}
		wg.Wait()
		ok(t, errors.Join(errs...))
		if distinct := len(slices.Compact(plans)); races.Load() != 1 || distinct != 1 {
			t.Errorf("%d races gave %d plans", races.Load(), distinct)
		}
	})
}

func TestRacesOnOneDeviceNeverOverlap(t *testing.T) {
	testkit.EachDevice(t, func(t *testing.T, dev device.Device) {
		// A race builds this kernel as it screens, and closes it as it ends.
		var racing, races, overlaps atomic.Int32
		detector := candidates.Single("detector", "1", func(gemm.Shape) (candidates.Kernel, error) {
			races.Add(1)
			if racing.Add(1) > 1 {
				overlaps.Add(1)
			}
			time.Sleep(time.Millisecond)
			return candidates.Kernel{
				Launch: func(*device.Stream, device.Operands, device.Buffer) error { return errors.ErrUnsupported },
				Close: func() error {
					racing.Add(-1)
					return nil
				},
			}, nil
		})
		options := Options{Effort: Quick, NoBorrow: true, Families: []candidates.Family{detector}}
		engines := []*Engine{open(t, dev, options), open(t, dev, options)}
		errs := make([]error, 64)
		var wg sync.WaitGroup
		for i := range errs {
			wg.Go(func() { _, errs[i] = engines[i%2].Dispatch(withM(small, i+1)) })
		}
		wg.Wait()
		ok(t, errors.Join(errs...))
		if races.Load() != 64 || overlaps.Load() != 0 {
			t.Errorf("%d of %d races overlapped another", overlaps.Load(), races.Load())
		}
	})
}

func TestHitsDoNotWaitForARace(t *testing.T) {
	testkit.EachDevice(t, func(t *testing.T, dev device.Device) {
		inMemory := withM(small, 1)
		onDisk := withM(small, 2)
		cold := withM(small, 4)
		started, finish := make(chan struct{}), make(chan struct{})
		options := Options{DB: tempDB(t), Families: []candidates.Family{observer(func(s gemm.Shape) {
			if s.M == cold.M {
				close(started)
				<-finish
			}
		})}}
		e := open(t, dev, options)
		dispatch(t, e, inMemory)
		dispatch(t, open(t, dev, options), onDisk)

		raced := make(chan error)
		go func() {
			_, err := e.Dispatch(cold)
			raced <- err
		}()
		<-started
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		for _, shape := range []gemm.Shape{inMemory, onDisk} {
			if plan, err := e.DispatchContext(ctx, shape); err != nil {
				t.Error(err)
			} else {
				multiply(t, plan, 0, 1, 0)
			}
		}
		close(finish)
		ok(t, <-raced)
	})
}

func TestTheBudgetIsOverrunByAboutOneLaunch(t *testing.T) {
	testkit.EachDevice(t, func(t *testing.T, dev device.Device) {
		launches := 0
		countLaunch := func(*device.Stream, device.Operands) error {
			launches++
			return nil
		}
		right := correct(t, dev, small)
		slow := delay(t, dev, 20*time.Millisecond)
		e := open(t, dev, Options{Budget: 50 * time.Millisecond, Exclude: registry.Names(), Families: []candidates.Family{
			candidate("first", countLaunch, right, slow), candidate("second", countLaunch, right, slow),
		}})
		_, err := e.Check(t.Context(), small) // loads the kernels, so that the budget goes on launches
		ok(t, err)
		if launches < 8 {
			t.Fatalf("with no budget, checking took only %d launches", launches)
		}
		launches = 0

		_, err = e.Dispatch(small)
		testkit.Is(t, err, ErrNoCandidate, "first is unreached", "second is unreached")
		// The third launch crosses the deadline. A late timer may let one more start.
		if launches > 4 {
			t.Errorf("%d launches of 20 ms ran on a budget of 50 ms", launches)
		}
	})
}

func TestARaceCutShortIsStoredAsSuchUnlessItWasNoisy(t *testing.T) {
	const budget = time.Second
	testkit.EachDevice(t, func(t *testing.T, dev device.Device) {
		right := correct(t, dev, small)
		overrun := func(*device.Stream, device.Operands) error {
			time.Sleep(budget)
			return nil
		}
		for noisy, pace := range map[bool]runFunc{false: delay(t, dev, 10*time.Millisecond), true: erratic(t, dev)} {
			db := tempDB(t)
			families := []candidates.Family{candidate("first", right, pace), candidate("second", overrun, right)}
			e := open(t, dev, Options{DB: db, Budget: budget, Exclude: registry.Names(), Families: families})
			plan := dispatch(t, e, small)
			multiply(t, plan, 0, 1, 0)
			all := stored(t, db)
			cutShort := plan.Decision().Method.CutShortAt == budget
			if noisy != errors.Is(plan.Unsettled(), ErrNoisy) || noisy != (len(all) == 0) || !cutShort {
				t.Errorf("%+v is unsettled by %v, and %d decisions are stored", plan.Decision(), plan.Unsettled(), len(all))
			}
		}
	})
}

// needFineClock skips a test whose budget must run out before a race can start.
func needFineClock(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("a whole race may end before the clock advances")
	}
}

func TestWithNoTimeAtAllTheDefaultRunsAndNothingIsStored(t *testing.T) {
	needFineClock(t)
	testkit.EachDevice(t, func(t *testing.T, dev device.Device) {
		db := tempDB(t)
		plan := dispatch(t, open(t, dev, Options{DB: db, Budget: time.Nanosecond}), small)
		testkit.Is(t, plan.Unsettled(), ErrBudget)
		if plan.Source() != Untuned || !plan.Entrant().Default || len(stored(t, db)) > 0 {
			t.Errorf("got %s from %s, and stored %v", plan.Winner(), plan.Source(), stored(t, db))
		}
		multiply(t, plan, 0, 1, 0)

		// A caller's candidate has not been checked by then, so it must not run.
		mine := []candidates.Family{candidate("mine")}
		e := open(t, dev, Options{Budget: time.Nanosecond, Exclude: registry.Names(), Families: mine})
		_, err := e.Dispatch(small)
		testkit.Is(t, err, ErrNoCandidate, "mine is unreached")
	})
}

func TestNothingIsLaunchedAfterCancellation(t *testing.T) {
	testkit.EachDevice(t, func(t *testing.T, dev device.Device) {
		right := correct(t, dev, small)
		slow := delay(t, dev, 2*time.Millisecond)
		for _, last := range []int{1, 4, 5, 7, 10} { // in the checks, the screening and the final
			ctx, cancel := context.WithCancel(t.Context())
			launches := 0
			db := tempDB(t)
			e := open(t, dev, Options{DB: db, Exclude: registry.Names(), Families: []candidates.Family{
				candidate("mine", right, slow, func(*device.Stream, device.Operands) error {
					launches++
					if launches == last {
						cancel()
					}
					return nil
				}),
			}})
			_, err := e.DispatchContext(ctx, small)
			testkit.Is(t, err, context.Canceled)
			if launches != last || len(stored(t, db)) > 0 {
				t.Errorf("cancelled in launch %d: %d ran, and %d decisions were stored", last, launches, len(stored(t, db)))
			}
			if plan := dispatch(t, e, small); plan.Source() != Tuned {
				t.Errorf("the next call's source is %s", plan.Source())
			}
			cancel()
		}
	})
}

func TestHostTimeDoesNotPickTheWinner(t *testing.T) {
	gpu := testkit.OpenGPU(t)
	right := correct(t, gpu, small)
	for _, pause := range []time.Duration{0, time.Millisecond} {
		sleepOnHost := func(*device.Stream, device.Operands) error {
			time.Sleep(pause)
			return nil
		}
		plan := dispatch(t, open(t, gpu, Options{Exclude: registry.Names(), Families: []candidates.Family{
			candidate("a-slow", right, delay(t, gpu, 10*time.Microsecond)), candidate("b-fast", sleepOnHost, right),
		}}), small)
		t.Logf("with a host delay of %v, b-fast takes %.2f µs", pause, entrant(t, plan.Decision(), "b-fast").Micros)
		if plan.Winner() != "b-fast" {
			t.Errorf("with a host delay of %v, %s won", pause, plan.Winner())
		}
	}
}

func TestACandidateThatWaitsForTheGPUIsNotTimed(t *testing.T) {
	gpu := testkit.OpenGPU(t)
	wait := func(s *device.Stream, _ device.Operands) error { return s.Sync() }
	waits := candidate("waits", correct(t, gpu, small), wait)
	plan := dispatch(t, open(t, gpu, Options{Families: []candidates.Family{waits}}), small)
	if e := entrant(t, plan.Decision(), "waits"); e.Outcome != cache.Failed || !strings.Contains(e.Reason, "wait for the device") {
		t.Errorf("got %+v", e)
	}
}

func TestOrderDoesNotPickTheWinner(t *testing.T) {
	testkit.EachDevice(t, func(t *testing.T, dev device.Device) {
		right := correct(t, dev, small)
		families := []candidates.Family{
			candidate("a", right, delay(t, dev, 10*time.Millisecond)),
			candidate("b", right, delay(t, dev, time.Millisecond)),
			candidate("c", right, delay(t, dev, 20*time.Millisecond)),
		}
		for range 2 {
			plan := dispatch(t, open(t, dev, Options{Exclude: registry.Names(), Families: families}), small)
			if plan.Winner() != "b" {
				t.Errorf("%s won", plan.Winner())
			}
			slices.Reverse(families)
		}
	})
}

func TestRepeatedRacesAgreeOrTie(t *testing.T) {
	gpu := testkit.OpenGPU(t)
	for _, shape := range []gemm.Shape{
		{M: 8, N: 3072, K: 5120, Type: gemm.BF16, TransB: true}, {M: 512, N: 5120, K: 2048, Type: gemm.BF16, TransB: true},
	} {
		first := dispatch(t, open(t, gpu, Options{}), shape)
		for range 3 {
			e := open(t, gpu, Options{})
			slices.Reverse(e.families.Members[1:]) // all but the source of the default
			again := dispatch(t, e, shape)
			then := first.Entrant()
			now := again.Entrant()
			for _, retimed := range again.Decision().Entrants { // a search may not have come the same way
				if retimed.FullName() == first.Winner() {
					then = retimed
				}
			}
			t.Logf("%v: %s took %.2f µs; now %.2f, and %s %.2f",
				shape, first.Winner(), first.Entrant().Micros, then.Micros, now.FullName(), now.Micros)
			if !then.Timed() || then.Micros-now.Micros > 0.03*now.Micros+then.Spread+now.Spread {
				t.Errorf("%v: the first winner is now %+v, and the winner %+v", shape, then, now)
			}
		}
	}
}

func TestANoisyRaceIsNotStored(t *testing.T) {
	testkit.EachDevice(t, func(t *testing.T, dev device.Device) {
		db := tempDB(t)
		plan := dispatch(t, open(t, dev, Options{DB: db, Exclude: registry.Names(), Families: []candidates.Family{
			candidate("erratic", correct(t, dev, small), erratic(t, dev)),
		}}), small)
		testkit.Is(t, plan.Unsettled(), ErrNoisy)
		if all := stored(t, db); len(all) > 0 {
			t.Errorf("stored %v", all)
		}
		multiply(t, plan, 0, 1, 0)
	})
}

func TestARaceOnABusyGPUIsNotStored(t *testing.T) {
	gpu := testkit.OpenGPU(t)
	db := tempDB(t)
	shape := gemm.Shape{M: 64, N: 2048, K: 2048, Type: gemm.BF16, TransB: true}
	e := open(t, gpu, Options{DB: db})
	_, err := e.Check(t.Context(), shape)
	ok(t, err)

	background := dispatch(t, open(t, gpu, Options{Effort: Quick}), gemm.Shape{M: 4096, N: 4096, K: 4096, Type: gemm.BF16})
	stream := testkit.Stream(t, gpu)
	size := background.Shape().C().Bytes()
	operands := device.Operands{
		A: testkit.Alloc(t, stream, size),
		B: testkit.Alloc(t, stream, size),
		C: testkit.Alloc(t, stream, size),
	}
	ctx, stop := context.WithCancel(t.Context())
	stopped := make(chan error)
	go func() {
		var err error
		for i := 1; ctx.Err() == nil && err == nil; i++ {
			err = background.Run(stream, operands)
			if err == nil && i%50 == 0 {
				err = stream.Sync()
			}
		}
		stopped <- err
	}()
	plan, err := e.Dispatch(shape)
	stop()
	ok(t, errors.Join(err, <-stopped))
	t.Logf("%v; %+v", plan.Unsettled(), plan.Entrant())
	testkit.Is(t, plan.Unsettled(), ErrNoisy)
	if all := stored(t, db); len(all) > 0 {
		t.Errorf("stored %v", all)
	}
}

func TestARaceWaitsForNoOtherStream(t *testing.T) {
	gpu := testkit.OpenGPU(t)
	e := open(t, gpu, Options{Effort: Quick}) // so that there is no search
	// The driver may wait for the context when it first loads a kernel.
	dispatch(t, e, withM(small, 1))
	_, err := e.Check(t.Context(), small)
	ok(t, err)

	defaultStream, err := gpu.BorrowStream(0)
	ok(t, err)
	release := testkit.Hold(t, testkit.SpinKernel(t, gpu), defaultStream)
	plan := dispatch(t, e, small)
	release()
	ok(t, errors.Join(plan.Unsettled(), defaultStream.Close()))
}
