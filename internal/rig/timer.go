package rig

import (
	"errors"
	"slices"
	"time"

	"github.com/gemmtune/gemmtune/cuda"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
)

const (
	// gateTimeout is how long the gate waits for the CPU to queue a sample. It is far more than the CPU needs. It
	// limits the stall if a launch, or another thread, waits for the stream.
	gateTimeout = 250 * time.Millisecond
	// maxAttempts is how many times in a row the gate may time out before the timer reports [ErrBlocks].
	maxAttempts = 3
	// minLaunchTime is the least time that the timer reports. Subtracting the spacer's time from that of a tiny
	// kernel could otherwise leave zero or less.
	minLaunchTime = 100 * time.Nanosecond

	// spacerBlocks is the number of blocks in a launch of the spacer.
	spacerBlocks = 16
	// A calibration takes the median of calibrationRounds samples, each with calibrationSpacers spacers.
	calibrationRounds  = 7
	calibrationSpacers = 32
)

// These types have the layouts of Gate and Spacer in rig.cu.
type (
	gateParam struct {
		opened, timedOut uintptr
		timeout          time.Duration
		ticket           uint32
	}
	spacerParam struct{ data uintptr }
)

// timer times launches on a GPU, without the CPU's launch overhead. It enqueues each sample as
//
//	gate | start event | spacer | launch, spacer | launch, spacer | … | stop event
//
// The gate is a kernel that blocks the stream until the CPU has queued everything behind it. A CUDA graph would
// hide the CPU's time too, but during its stream capture any other thread's cudaDeviceSynchronize would fail.
type timer struct {
	stream      *device.Stream
	start, stop *cuda.Event

	// Each sample has a ticket, which is its serial number. The CPU writes the ticket to the flag opened to let the
	// sample run. If the gate times out first, the gate writes the ticket to the flag timedOut.
	gateKernel       cuda.Kernel[gateParam]
	ticket           uint32
	opened, timedOut *cuda.Flag

	spacerKernel cuda.Kernel[spacerParam]
	spacerData   device.Buffer

	// These times are measured by calibrate.
	emptySampleTime time.Duration // a sample with no launches, which still has its events and its first spacer
	spacerTime      time.Duration // each further spacer
}

// newTimer returns a timer for a stream, and adds the release of its resources to cleanups.
func newTimer(dev *cuda.Device, stream *device.Stream, module *cuda.Module, cleanups *cleanups) (*timer, error) {
	t := &timer{stream: stream}
	err := errors.Join(findKernel(module, "gate", &t.gateKernel), findKernel(module, "spacer", &t.spacerKernel))
	if err != nil {
		return nil, err
	}

	for _, event := range []**cuda.Event{&t.start, &t.stop} {
		*event, err = dev.NewEvent()
		if err != nil {
			return nil, err
		}
		cleanups.add((*event).Close)
	}
	for _, flag := range []**cuda.Flag{&t.opened, &t.timedOut} {
		*flag, err = dev.NewFlag()
		if err != nil {
			return nil, err
		}
		cleanups.add((*flag).Close)
	}

	t.spacerData, err = stream.Alloc(spacerBlocks * threadsPerBlock * gemm.F32.Size())
	if err != nil {
		return nil, err
	}
	cleanups.add(func() error { return stream.Free(t.spacerData) })

	// The driver loads a kernel at its first launch, which must not happen behind the gate.
	return t, errors.Join(stream.Fill(t.spacerData, 0), t.launchSpacer())
}

func (t *timer) launchSpacer() error {
	grid := cuda.Grid{Blocks: spacerBlocks, Threads: threadsPerBlock}
	return t.spacerKernel.Launch(t.stream, grid, spacerParam{data: t.spacerData.Addr()})
}

func (t *timer) timeLaunches(n int, backToBack bool, launch func() error) (time.Duration, error) {
	step := launch
	overhead := t.emptySampleTime
	if !backToBack {
		step = func() error {
			if err := launch(); err != nil {
				return err
			}
			return t.launchSpacer()
		}
		overhead += time.Duration(n) * t.spacerTime
	}

	total, err := t.takeSample(n, step)
	return max((total-overhead)/time.Duration(n), minLaunchTime), err
}

// calibrate measures the time that a sample takes besides its launches, at the GPU's current clock rates.
func (t *timer) calibrate() error {
	var emptyTimes, spacersTimes []time.Duration
	for range calibrationRounds {
		empty, err := t.takeSample(0, t.launchSpacer)
		if err != nil {
			return err
		}
		spacers, err := t.takeSample(calibrationSpacers, t.launchSpacer)
		if err != nil {
			return err
		}
		emptyTimes = append(emptyTimes, empty)
		spacersTimes = append(spacersTimes, spacers)
	}

	const median = calibrationRounds / 2
	slices.Sort(emptyTimes)
	slices.Sort(spacersTimes)
	t.emptySampleTime = emptyTimes[median]
	t.spacerTime = (spacersTimes[median] - t.emptySampleTime) / calibrationSpacers
	return nil
}

// takeSample returns the GPU's time for one spacer and the work that n calls of step enqueue. If the gate times
// out, the measurement may include the CPU's time, so takeSample tries again.
func (t *timer) takeSample(n int, step func() error) (time.Duration, error) {
	for range maxAttempts {
		if err := t.enqueueSample(n, step); err != nil {
			return 0, err
		}
		elapsed, err := t.stop.Since(t.start)
		if err != nil {
			return elapsed, err
		}
		gateTimedOut := t.timedOut.Load() == t.ticket
		if !gateTimedOut {
			return elapsed, nil
		}
	}
	return 0, ErrBlocks
}

// enqueueSample enqueues the gate and a sample behind it. It then opens the gate, even after an error.
func (t *timer) enqueueSample(n int, step func() error) error {
	t.ticket++
	defer t.opened.Store(t.ticket)

	gate := gateParam{opened: t.opened.Addr(), timedOut: t.timedOut.Addr(), timeout: gateTimeout, ticket: t.ticket}
	err := errors.Join(
		t.gateKernel.Launch(t.stream, singleThread, gate),
		t.start.Record(t.stream),
		t.launchSpacer(),
	)
	if err != nil {
		return err
	}
	for range n {
		if err := step(); err != nil {
			return err
		}
	}
	return t.stop.Record(t.stream)
}
