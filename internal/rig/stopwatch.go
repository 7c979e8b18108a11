package rig

import (
	"errors"
	"slices"
	"time"

	"github.com/gemmtune/gemmtune/cuda"
	"github.com/gemmtune/gemmtune/device"
)

const (
	// patience is how long the gate waits for the host to queue a sample. It is far more than the
	// host needs, and bounds the stall if a launch, or another thread, waits for the stream.
	patience = 250 * time.Millisecond
	// attempts is how often a sample is tried before its launches are taken to block.
	attempts = 3
	// resolution is the least time reported: taking the spacer off a tiny kernel may leave nothing.
	resolution = 100 * time.Nanosecond

	spacerBlocks = 16
	// calibrationSpacers and calibrationRounds size the measurement of the spacer's own time.
	calibrationSpacers, calibrationRounds = 32, 7
)

// These mirror the structs in rig.cu.
type (
	gateParam struct {
		opened, forced uintptr
		patience       time.Duration
		ticket         uint32
	}
	spacerParam struct{ data uintptr }
)

// stopwatch times launches on a GPU, with none of the host's time. A sample is
//
//	gate | start | spacer | launch, spacer | launch, spacer | … | stop
//
// where the gate holds the stream until all the rest is queued. A CUDA graph would do the same, but
// while it was being captured, any other thread's cudaDeviceSynchronize would fail.
type stopwatch struct {
	stream         *device.Stream
	start, stop    *cuda.Event
	opened, forced *cuda.Flag
	ticket         uint32

	gate       cuda.Kernel[gateParam]
	spacer     cuda.Kernel[spacerParam]
	spacerData device.Buffer

	// An empty sample takes fixed, and each further spacer perSpacer.
	fixed, perSpacer time.Duration
}

func newStopwatch(dev *cuda.Device, stream *device.Stream, module *cuda.Module, own func(func() error)) (w *stopwatch, err error) {
	w = &stopwatch{stream: stream}
	if err := errors.Join(find(module, "gate", &w.gate), find(module, "spacer", &w.spacer)); err != nil {
		return nil, err
	}
	for _, event := range []**cuda.Event{&w.start, &w.stop} {
		if *event, err = dev.NewEvent(); err != nil {
			return nil, err
		}
		own((*event).Close)
	}
	for _, flag := range []**cuda.Flag{&w.opened, &w.forced} {
		if *flag, err = dev.NewFlag(); err != nil {
			return nil, err
		}
		own((*flag).Close)
	}
	if w.spacerData, err = stream.Alloc(spacerBlocks * threads * 4); err != nil {
		return nil, err
	}
	own(func() error { return stream.Free(w.spacerData) })
	// The first launch loads the spacer, which must not happen behind the gate.
	return w, errors.Join(stream.Fill(w.spacerData, 0), w.space())
}

func (w *stopwatch) space() error {
	return w.spacer.Launch(w.stream, cuda.Grid{Blocks: spacerBlocks, Threads: threads}, spacerParam{w.spacerData.Addr()})
}

func (w *stopwatch) time(n int, backToBack bool, launch func() error) (time.Duration, error) {
	step, overhead := launch, w.fixed
	if !backToBack {
		overhead += time.Duration(n) * w.perSpacer
		step = func() error {
			if err := launch(); err != nil {
				return err
			}
			return w.space()
		}
	}
	total, err := w.sample(n, step)
	return max((total-overhead)/time.Duration(n), resolution), err
}

// calibrate measures what a sample takes besides its launches, at the GPU's present clocks.
func (w *stopwatch) calibrate() error {
	var empty, spaced []time.Duration
	for range calibrationRounds {
		short, err := w.sample(0, w.space)
		if err != nil {
			return err
		}
		long, err := w.sample(calibrationSpacers, w.space)
		if err != nil {
			return err
		}
		empty, spaced = append(empty, short), append(spaced, long)
	}
	slices.Sort(empty)
	slices.Sort(spaced)
	w.fixed = empty[calibrationRounds/2]
	w.perSpacer = (spaced[calibrationRounds/2] - w.fixed) / calibrationSpacers
	return nil
}

// sample returns the GPU's time for a spacer and n steps.
func (w *stopwatch) sample(n int, step func() error) (time.Duration, error) {
	for range attempts {
		if err := w.enqueue(n, step); err != nil {
			return 0, err
		}
		elapsed, err := w.stop.Since(w.start)
		if err != nil || w.forced.Load() != w.ticket {
			return elapsed, err
		}
	}
	return 0, ErrBlocks
}

func (w *stopwatch) enqueue(n int, step func() error) error {
	w.ticket++
	defer w.opened.Store(w.ticket)
	gate := gateParam{w.opened.Addr(), w.forced.Addr(), patience, w.ticket}
	if err := errors.Join(w.gate.Launch(w.stream, cuda.Grid{Blocks: 1, Threads: 1}, gate), w.start.Record(w.stream), w.space()); err != nil {
		return err
	}
	for range n {
		if err := step(); err != nil {
			return err
		}
	}
	return w.stop.Record(w.stream)
}
