// Package rig checks and times kernels on private scratch memory.
package rig

import (
	"context"
	"errors"
	"time"

	"github.com/gemmtune/gemmtune/cuda"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
)

// These errors are a kernel's fault, and leave the rig usable. Any other is the device's.
var (
	ErrWrong  = errors.New("wrong result")
	ErrLaunch = errors.New("launch failed")
	// ErrBlocks means that launches kept waiting for the stream, so that the host's time could not
	// be kept out of the measurement.
	ErrBlocks = errors.New("its launches wait for the device")
)

// ErrBusy says that other work is running on the device.
var ErrBusy = errors.New("other work is running")

// Rig is a device's instruments, and a stream of their own. One goroutine uses it at a time.
type Rig struct {
	stream *device.Stream
	instruments
}

// instruments are what differs between a GPU and the host.
type instruments interface {
	// randomize sets each element of an operand to a normal value that depends only on the seed and
	// the element's offset.
	randomize(ctx context.Context, b device.Buffer, l gemm.Layout, seed uint64, deviation float32) error
	// reference writes op(A)·op(B) to product, as packed FP32.
	reference(ctx context.Context, s gemm.Shape, o device.Operands, product device.Buffer) error
	// compare checks C, and leaves its elements poisoned.
	compare(c comparison) (findings, error)
	// digest returns a hash of the buffers, whose sizes are multiples of 16.
	digest(buffers ...device.Buffer) (uint64, error)
	// calibrate comes before a race's calls of time.
	calibrate() error
	// time returns the device's time for one of n launches.
	time(n int, backToBack bool, launch func() error) (time.Duration, error)
	// sweepBytes is the size of the buffer, full of poison, that sweep reads to empty the cache of all else.
	sweepBytes() int
	sweep(device.Buffer) error
	// space enqueues the ordinary kernel that goes between launches.
	space() error
	// quiet returns an [ErrBusy] if it finds other work on the device.
	quiet() error
	// NoiseLimit is the spread of samples, relative to their median, beyond which something else must
	// be using the device.
	NoiseLimit() float64
	close() error
}

// comparison is one result to check.
type comparison struct {
	shape     gemm.Shape
	operands  device.Operands
	product   device.Buffer
	guarded   device.Buffer // C and the poison around it
	tolerance tolerance
}

// findings mirrors the struct in rig.cu.
type findings struct {
	Wrong, Example uint64
	Got, Want      float32
	Strays, Digest uint64
}

// New returns a rig for a GPU or the host.
func New(dev device.Device) (*Rig, error) {
	stream, err := dev.NewStream()
	if err != nil {
		return nil, err
	}
	gpu, ok := dev.(*cuda.Device)
	if !ok {
		return &Rig{stream, host{}}, nil
	}
	instruments, err := newGPU(gpu, stream)
	if err != nil {
		return nil, errors.Join(err, stream.Close())
	}
	return &Rig{stream, instruments}, nil
}

// Stream returns the stream on which the rig runs everything.
func (r *Rig) Stream() *device.Stream { return r.stream }

// Quiet looks for other work on the device for a few milliseconds, and returns an [ErrBusy] if it finds any.
func (r *Rig) Quiet() error { return r.quiet() }

// Close releases the rig.
func (r *Rig) Close() error { return errors.Join(r.close(), r.stream.Close()) }
