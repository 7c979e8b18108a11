package rig

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/operand"
)

// poison is a byte that, repeated, makes a NaN in every element type.
const poison = 0xff

// Scratch holds private operands of one shape, on which kernels are checked and timed.
type Scratch struct {
	rig    *Rig
	shape  gemm.Shape
	method Method
	pacer  *pacer

	copies    [operand.Count]operandCopies
	copyCount int // the number of copies of each operand
	routings  routings

	// These fields are for checking.
	products    []device.Buffer // the reference's op(A)·op(B) for each checked routing, as packed FP32
	hasProducts bool            // whether the first check has computed them yet
	residual    device.Buffer   // what beta multiplies in one checked launch
	inputDigest uint64          // the checksum that the checked copies of the inputs must keep

	// These fields are for timing.
	flushBuffer device.Buffer // what an L2 flush reads; empty if the cache is never flushed
	lastCopy    int           // the index of the copy that the latest launch used
	nextRouting int           // the index of the next launch's routing, among the timed ones
	calibrated  bool          // whether the timer has been calibrated for this Scratch
	graphs      graphs
}

// NewScratch allocates and fills the operands of a shape, which must be valid and not empty.
func (r *Rig) NewScratch(ctx context.Context, shape gemm.Shape, method Method) (*Scratch, error) {
	s := &Scratch{rig: r, shape: shape, method: method, pacer: r.newPacer(method.Background), copyCount: 1}
	s.routings = newRoutings(shape, method)
	if !method.WarmCache {
		s.copyCount = countCopies(shape, r.stream.Device().Info().CacheBytes)
	}

	r.stream.AllowReclaim(!method.Background)
	err := s.allocate()
	if err == nil {
		err = s.fillInputs(ctx)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("making scratch operands: %w", err), s.Close())
	}
	return s, nil
}

// allocate allocates all the Scratch's memory. If it fails, [Scratch.Close] frees the part that it got.
func (s *Scratch) allocate() (err error) {
	stream := s.rig.stream
	for i, layout := range operand.Layouts(s.shape) {
		switch {
		case i == operand.GroupEnds:
			s.copies[i], err = allocCopies(stream, s.routings.layout(s.shape), 1)
		case !operand.Table[i].Optional:
			s.copies[i], err = allocCopies(stream, layout, s.copyCount)
		}
		if err != nil {
			return err
		}
	}

	if !s.method.WarmCache && !s.method.NoFlush {
		s.flushBuffer, err = stream.Alloc(s.rig.ops.flushBytes())
		if err != nil {
			return err
		}
		if err := stream.Fill(s.flushBuffer, poison); err != nil {
			return err
		}
	}

	if s.method.Cancelling {
		return nil // it is never checked
	}
	if !s.shape.Epilogue.Gated() {
		s.residual, err = stream.Alloc(s.shape.C().Bytes())
		if err != nil {
			return err
		}
	}
	for range s.routings.checked {
		product, err := stream.Alloc(s.shape.C().Batch * s.shape.M * s.shape.N * gemm.F32.Size())
		if err != nil {
			return err
		}
		s.products = append(s.products, product)
	}
	return nil
}

// fillInputs fills every operand that a GEMM only reads with random values, and records their checksum.
func (s *Scratch) fillInputs(ctx context.Context) (err error) {
	for i, o := range operand.Table {
		if o.Written || o.Optional {
			continue
		}
		if err := s.yield(ctx); err != nil {
			return err
		}
		if err := s.fillInput(ctx, i); err != nil {
			return err
		}
	}
	s.inputDigest, err = s.digestInputs()
	return err
}

// fillInput fills every copy of one operand with random values.
func (s *Scratch) fillInput(ctx context.Context, operandIndex int) error {
	copies := s.copies[operandIndex]
	if operandIndex == operand.GroupEnds {
		return cmp.Or(s.rig.stream.Fill(copies.checkedWithGuards(), poison), s.uploadRoutings())
	}
	if s.method.Cancelling {
		return s.fillCancelling(ctx, operandIndex)
	}
	seed := seedOf(operandIndex)
	values := distributionOf(s.shape, operandIndex)

	// The checked copy keeps NaN in its padding, so a kernel that uses the padding fails its check. The other copies
	// are only timed, so they are filled as one long row.
	elementType := copies.layout.Type
	oneRow := gemm.Layout{Type: elementType, Batch: 1, Rows: 1, Cols: copies.unchecked().Len() / elementType.Size()}
	return cmp.Or(
		s.rig.stream.Fill(copies.checkedWithGuards(), poison),
		s.rig.ops.randomize(ctx, copies.at(checkedCopy), copies.layout, seed, values),
		s.rig.ops.randomize(ctx, copies.unchecked(), oneRow, seed, values),
	)
}

// seedOf returns the seed of an operand's random values.
func seedOf(operandIndex int) uint64 { return uint64(operandIndex) + 1 }

// seedOfC returns the seed of the values that a part of C holds before a launch whose beta is not zero.
func seedOfC(part operand.Part) uint64 { return seedOf(operand.C) + uint64(part.Group) }

// digestInputs returns a checksum of the inputs' checked copies and their guard bands.
func (s *Scratch) digestInputs() (uint64, error) {
	var inputs []device.Buffer
	for i, copies := range s.copies {
		if !operand.Table[i].Written && !operand.Table[i].Optional {
			inputs = append(inputs, copies.checkedWithGuards())
		}
	}
	return s.rig.ops.digest(inputs...)
}

// operands returns the copy of each operand that has the given index, with one of the routings.
func (s *Scratch) operands(copyIndex, routingIndex int) (o device.Operands) {
	for i, buffer := range operand.Buffers(&o) {
		if i != operand.GroupEnds {
			*buffer = s.copies[i].at(copyIndex)
		}
	}
	o.GroupEnds = s.endsOf(routingIndex)
	return o
}

// launch enqueues a kernel on the rig's stream, and reports a failure as an [ErrLaunch].
func (s *Scratch) launch(k candidates.Kernel, o device.Operands, workspace device.Buffer) error {
	if err := k.Launch(s.rig.stream, o, workspace); err != nil {
		return fmt.Errorf("%w: %w", ErrLaunch, err)
	}
	return nil
}

// waitForLaunches synchronizes the stream after some launches, which returned launchErr. It returns the loss of the
// device, or else launchErr, or else any error from the stream's queue.
//
// A kernel that runs a plan may leave errors in that queue. They are the fault of that kernel, so they must be
// collected here and not reach the next kernel.
func (s *Scratch) waitForLaunches(launchErr error) error {
	syncErr := s.rig.stream.Sync()
	switch {
	case errors.Is(syncErr, device.ErrLost):
		return syncErr
	case launchErr == nil && syncErr != nil:
		return fmt.Errorf("%w: %w", ErrLaunch, syncErr)
	}
	return launchErr
}

// yield lets the program use the device first, if the scratch works in the background.
func (s *Scratch) yield(ctx context.Context) error {
	if !s.method.Background {
		return nil
	}
	// Work that is still queued would delay the program together with the work that comes next.
	if err := s.rig.stream.Sync(); err != nil {
		return err
	}
	return s.pacer.yield(ctx)
}

// CheckIdle is like [Rig.CheckIdle]. It also returns an [ErrBusy] if the program has disturbed any of the samples
// that the Scratch has returned.
func (s *Scratch) CheckIdle(ctx context.Context) error { return s.rig.checkIdle(ctx, s.pacer) }

// Paused returns the time that the Scratch has lost to the program's own work.
func (s *Scratch) Paused() time.Duration { return s.pacer.lost }

// Close frees the Scratch's memory, and returns it from the allocator's cache to the device.
func (s *Scratch) Close() error {
	stream := s.rig.stream
	s.pacer.close()
	err := s.graphs.close()
	for _, copies := range s.copies {
		err = errors.Join(err, stream.Free(copies.memory))
	}
	for _, product := range s.products {
		err = errors.Join(err, stream.Free(product))
	}
	return errors.Join(err, stream.Free(s.residual), stream.Free(s.flushBuffer), s.waitForLaunches(nil), stream.Trim())
}
