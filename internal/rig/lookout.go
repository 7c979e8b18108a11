package rig

import (
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/gemmtune/gemmtune/cuda"
	"github.com/gemmtune/gemmtune/device"
)

const (
	// A census waits for this share of its blocks, so that a lone polling kernel is no crowd.
	censusQuorum = 0.9
	// censusLimit is several times what a census takes on an idle GPU, and censusPatience well over it.
	censusLimit, censusPatience = 25 * time.Microsecond, 100 * time.Microsecond
	censusCount                 = 8

	// vigilLength spans more than two of the driver's time slices, and vigilGap far less than one.
	vigilLength, vigilGap = 5 * time.Millisecond, 200 * time.Microsecond
	// vigilLimit is more than drawing a desktop takes.
	vigilLimit = vigilLength / 5
)

// These mirror the structs in rig.cu.
type (
	censusParam struct {
		arrived  uintptr
		quorum   uint64
		patience time.Duration
	}
	vigilParam struct {
		lost        uintptr
		length, gap time.Duration
	}
)

// lookout finds other work on a GPU. A steady load slows every sample alike, so their spread does
// not show it.
type lookout struct {
	watch   *stopwatch
	full    cuda.Grid
	counter device.Buffer
	census  cuda.Kernel[censusParam]
	vigil   cuda.Kernel[vigilParam]
}

func newLookout(dev *cuda.Device, watch *stopwatch, module *cuda.Module, own func(func() error)) (l *lookout, err error) {
	p := dev.Properties()
	l = &lookout{watch: watch, full: cuda.Grid{Blocks: p.Multiprocessors * (p.ThreadsEach / threads), Threads: threads}}
	if l.counter, err = watch.stream.Alloc(binary.Size(uint64(0))); err != nil {
		return nil, err
	}
	own(func() error { return watch.stream.Free(l.counter) })
	return l, errors.Join(find(module, "probe_occupancy", &l.census), find(module, "probe_preemption", &l.vigil))
}

// An idle GPU's samples spread by a percent or two, and by a tenth as it reaches its power limit.
func (*lookout) NoiseLimit() float64 { return 0.25 }

func (l *lookout) quiet() error {
	if lost, err := l.timeLost(); err != nil {
		return err
	} else if lost > vigilLimit {
		return fmt.Errorf("%w: another process had the GPU for %v of a look of %v", ErrBusy, lost, vigilLength)
	}
	if wait, err := l.waitForRoom(); err != nil {
		return err
	} else if wait > censusLimit {
		return fmt.Errorf("%w: a kernel waits %v for room beside other streams'", ErrBusy, wait)
	}
	return nil
}

func (l *lookout) timeLost() (time.Duration, error) {
	stream, lost := l.watch.stream, make([]byte, l.counter.Len())
	if err := l.vigil.Launch(stream, cuda.Grid{Blocks: 1, Threads: 1}, vigilParam{l.counter.Addr(), vigilLength, vigilGap}); err != nil {
		return 0, err
	}
	err := stream.Download(lost, l.counter)
	return time.Duration(binary.LittleEndian.Uint64(lost)), err
}

func (l *lookout) waitForRoom() (time.Duration, error) {
	stream, blocks, taken := l.watch.stream, float64(l.full.Blocks), 0.0
	if err := stream.Fill(l.counter, 0); err != nil {
		return 0, err
	}
	total, err := l.watch.sample(censusCount, func() error {
		quorum := uint64((taken + censusQuorum) * blocks)
		taken++
		return l.census.Launch(stream, l.full, censusParam{l.counter.Addr(), quorum, censusPatience})
	})
	return total / censusCount, err
}
