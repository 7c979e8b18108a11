// Package rig checks and times kernels on private scratch memory.
//
// A [Rig] holds a stream and the helper kernels of one device. A [Scratch] holds the operands of one shape:
// [Scratch.Check] compares a kernel's output with a reference GEMM, and [Scratch.Time] measures the kernel. Both
// procedures are explained in docs/race.md.
//
// A few terms recur:
//
//   - Poison is a byte that makes a NaN in every element type. It fills memory that a kernel must not use.
//   - A guard band is poisoned memory on each side of an operand, which reveals out-of-bounds accesses.
//   - The spacer is a small kernel that runs between timed launches, as element-wise kernels do in a model.
package rig

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/gemmtune/gemmtune/cuda"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/activity"
	"github.com/gemmtune/gemmtune/internal/operand"
)

// These errors are the fault of the kernel under test, and leave the rig usable. Any other error comes from
// the device or the context. Decisions store the texts of these errors as reasons.
var (
	// ErrWrong means that the kernel's output is outside the tolerance, or that it wrote where it must not.
	ErrWrong = errors.New("wrong result")
	// ErrLaunch means that a launch of the kernel returned an error, or left an error in the stream's queue.
	ErrLaunch = errors.New("launch failed")
	// ErrBlocks means that the kernel's launches kept waiting for the stream, so that the CPU's time could not be
	// kept out of the measurement.
	ErrBlocks = errors.New("its launches wait for the device")
)

// ErrBusy means that other work is running on the device, so that times cannot be trusted.
var ErrBusy = errors.New("other work is running")

// Rig holds what checking and timing need on one device, including a stream of its own. Only one goroutine may
// use a Rig at a time.
type Rig struct {
	stream *device.Stream
	ops    deviceOps
}

// New returns a rig for a GPU or for the host device.
func New(dev device.Device) (*Rig, error) {
	stream, err := dev.NewStream()
	if err != nil {
		return nil, err
	}
	activity.Remove(dev.Info().Address, stream) // its work is not the program's

	gpu, isGPU := dev.(*cuda.Device)
	if !isGPU {
		return &Rig{stream: stream, ops: hostOps{}}, nil
	}
	ops, err := newGPUOps(gpu, stream)
	if err != nil {
		return nil, errors.Join(err, stream.Close())
	}
	return &Rig{stream: stream, ops: ops}, nil
}

// Stream returns the stream on which the rig runs everything.
func (r *Rig) Stream() *device.Stream { return r.stream }

// CheckIdle probes the device for a few milliseconds, and returns an [ErrBusy] if other work is running on it.
func (r *Rig) CheckIdle() error {
	p := r.newPacer(false)
	defer p.close()
	return r.checkIdle(context.Background(), p)
}

// checkIdle also reports any sample that the program has disturbed under the pacer, the probes' own included.
func (r *Rig) checkIdle(ctx context.Context, p *pacer) error {
	if err := p.disturbance(); err != nil {
		return err
	}
	probeErr := r.ops.probeForOtherWork(ctx, p)
	return cmp.Or(probeErr, p.disturbance())
}

// NoiseLimits are how much times can vary on an idle device. More means that something else is using the device.
type NoiseLimits struct {
	// Spread is the largest interquartile range of a kernel's samples, as a fraction of their median.
	Spread float64
	// Shift is the largest change of a kernel's median between the start and the end of a race, as a fraction of the
	// smaller one. Zero means no limit.
	Shift float64
}

// NoiseLimits returns the limits of the rig's device.
func (r *Rig) NoiseLimits() NoiseLimits { return r.ops.noiseLimits() }

// Close releases the rig's kernels, memory and stream.
func (r *Rig) Close() error { return errors.Join(r.ops.close(), r.stream.Close()) }

// deviceOps is the operations that differ between a GPU ([gpuOps]) and the host device ([hostOps]).
type deviceOps interface {
	// randomize sets each element of an operand to a random value of a distribution.
	// The value depends only on the seed and the element's offset.
	randomize(ctx context.Context, b device.Buffer, l gemm.Layout, seed uint64, values distribution) error
	// reference writes op(A)·op(B), with any scales applied, to each part's piece of product as packed FP32.
	reference(ctx context.Context, p *pacer, parts []operand.Part, product device.Buffer) error
	// compare checks every element of the parts, and counts the writes outside them. It overwrites them with poison.
	compare(c comparison) (findings, error)
	// digest returns a checksum of the buffers. The size of each must be a multiple of 16 bytes.
	digest(buffers ...device.Buffer) (uint64, error)

	// calibrate measures the overhead that timeLaunches subtracts. It must be called before a shape is timed.
	calibrate(context.Context, *pacer) error
	// timeLaunches returns the device's time for one launch of a group.
	timeLaunches(context.Context, *pacer, group) (time.Duration, error)
	// launchSpacer enqueues the spacer.
	launchSpacer() error
	// flushBytes returns the size of the buffer that flushL2 needs, or zero if the device needs no flush.
	flushBytes() int
	// flushL2 evicts everything else from the L2 cache by reading a buffer, which must be full of poison.
	flushL2(device.Buffer) error

	// probeForOtherWork implements [Rig.CheckIdle].
	probeForOtherWork(context.Context, *pacer) error
	// needsIdleDevice reports whether work on the program's other streams makes a sample worthless.
	needsIdleDevice() bool
	// noiseLimits implements [Rig.NoiseLimits].
	noiseLimits() NoiseLimits

	close() error
}
