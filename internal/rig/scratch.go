package rig

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/operand"
)

const (
	// poison, repeated, is a NaN in every element type.
	poison = 0xff
	// guardBytes of poison, and a row more, lie on each side of a checked operand.
	guardBytes = 64 << 10
	// cacheMultiple is how many times the cache's size the copies of the operands add up to.
	cacheMultiple = 3
	// maxRotationBytes bounds the copies of operands that are mostly padding.
	maxRotationBytes = 1 << 30
)

// seedOf returns the seed of an operand's random data.
func seedOf(operandIndex int) uint64 { return uint64(operandIndex) + 1 }

// Method is how launches are timed. Its zero value is how programs run a GEMM.
type Method struct {
	WarmCache  bool // use the same operands for every launch
	BackToBack bool // put no other kernel between launches
	Unswept    bool // leave a cold cache to the rotation, and to other shapes' launches
}

// Scratch is the private operands of one shape.
type Scratch struct {
	rig    *Rig
	shape  gemm.Shape
	method Method

	rings        [operand.Count]ring
	copies, turn int
	calibrated   bool
	broom        device.Buffer // what a sweep reads, if the cache is to be cold

	product    device.Buffer
	referenced bool
	inputs     uint64 // their digest
}

// ring is the copies of one operand. The first, on which kernels are checked, lies between guards:
//
//	guard | copy 0 | guard | copy 1 | copy 2 | …
type ring struct {
	layout       gemm.Layout
	memory       device.Buffer
	guard, pitch int
}

func alignUp(bytes int) int { return (bytes + device.Alignment - 1) &^ (device.Alignment - 1) }

func (r ring) guarded() device.Buffer { return r.memory.Slice(0, 2*r.guard+r.pitch) }
func (r ring) rest() device.Buffer    { return r.memory.Slice(2*r.guard+r.pitch, r.memory.Len()) }

func (r ring) copy(i int) device.Buffer {
	start := r.guard + i*r.pitch
	if i > 0 {
		start += r.guard
	}
	return r.memory.Slice(start, start+r.layout.Bytes())
}

// copiesFor returns how many sets of operands a cold measurement rotates through.
func copiesFor(s gemm.Shape, cacheBytes int) int {
	var touched, spanned int
	for _, l := range operand.Layouts(s) {
		touched += alignUp(int(operand.Elements(l)) * l.Type.Size())
		spanned += alignUp(l.Bytes())
	}
	return max(1, min((cacheMultiple*cacheBytes+touched-1)/touched, maxRotationBytes/spanned))
}

// NewScratch allocates and fills the operands of a valid shape that is not empty.
func (r *Rig) NewScratch(ctx context.Context, shape gemm.Shape, method Method) (*Scratch, error) {
	s := &Scratch{rig: r, shape: shape, method: method, copies: 1}
	if !method.WarmCache {
		s.copies = copiesFor(shape, r.stream.Device().Info().CacheBytes)
	}
	err := s.allocate()
	if err == nil {
		err = s.fillInputs(ctx)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("making scratch operands: %w", err), s.Close())
	}
	return s, nil
}

func (s *Scratch) allocate() (err error) {
	for i, layout := range operand.Layouts(s.shape) {
		r := &s.rings[i]
		r.layout = layout
		r.pitch = alignUp(r.layout.Bytes())
		r.guard = guardBytes + min(r.pitch, alignUp(r.layout.LD*r.layout.Type.Size()))
		if r.memory, err = s.rig.stream.Alloc(2*r.guard + s.copies*r.pitch); err != nil {
			return err
		}
	}
	if !s.method.WarmCache && !s.method.Unswept {
		if s.broom, err = s.rig.stream.Alloc(s.rig.sweepBytes()); err != nil {
			return err
		}
		if err := s.rig.stream.Fill(s.broom, poison); err != nil {
			return err
		}
	}
	s.product, err = s.rig.stream.Alloc(s.shape.C().Batch * s.shape.M * s.shape.N * gemm.F32.Size())
	return err
}

// fillInputs makes the operands that are read random, with B scaled so that their product is about 1.
// The padding of the checked copies is NaN, so a kernel that uses it is found out.
func (s *Scratch) fillInputs(ctx context.Context) (err error) {
	for i, in := range s.rings {
		if operand.Table[i].Written {
			continue
		}
		deviation := float32(1)
		if i == operand.B {
			deviation = float32(1 / math.Sqrt(float64(max(s.shape.K, 1))))
		}
		flat := gemm.Layout{Type: in.layout.Type, Batch: 1, Rows: 1, Cols: in.rest().Len() / in.layout.Type.Size()}
		err = cmp.Or(
			s.rig.stream.Fill(in.guarded(), poison),
			s.rig.randomize(ctx, in.copy(0), in.layout, seedOf(i), deviation),
			s.rig.randomize(ctx, in.rest(), flat, seedOf(i), deviation),
		)
		if err != nil {
			return err
		}
	}
	s.inputs, err = s.digestInputs()
	return err
}

func (s *Scratch) digestInputs() (uint64, error) {
	var inputs []device.Buffer
	for i, r := range s.rings {
		if !operand.Table[i].Written {
			inputs = append(inputs, r.guarded())
		}
	}
	return s.rig.digest(inputs...)
}

// operands returns the nth copy of each operand.
func (s *Scratch) operands(n int) (o device.Operands) {
	for i, buffer := range operand.Buffers(&o) {
		*buffer = s.rings[i].copy(n)
	}
	return o
}

// Time returns the device's time for one of n launches of a kernel that has passed [Scratch.Check],
// which is also its warm-up.
func (s *Scratch) Time(ctx context.Context, k candidates.Kernel, n int) (each time.Duration, err error) {
	if !s.calibrated {
		if err := s.rig.calibrate(); err != nil {
			return 0, err
		}
		s.calibrated = true
	}
	err = s.rig.stream.WithWorkspace(k.Workspace, func(workspace device.Buffer) error {
		each, err = s.laps(n, func() error {
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			return s.launchNext(k, workspace)
		})
		return err
	})
	return each, s.settle(err)
}

// laps returns the time for one of about n launches. No copy of the operands is used twice without a
// sweep between: a kernel whose loads ask to be evicted first would find part of them still cached.
func (s *Scratch) laps(n int, launch func() error) (time.Duration, error) {
	if s.broom.Len() == 0 {
		return s.rig.time(n, s.method.BackToBack, launch)
	}
	var total time.Duration
	lap := min(n, s.copies)
	if s.method.BackToBack {
		lap = n // for a sweep would come between launches
	}
	laps := n / lap
	for range laps {
		if err := s.rig.sweep(s.broom); err != nil {
			return 0, err
		}
		each, err := s.rig.time(lap, s.method.BackToBack, launch)
		if err != nil {
			return 0, err
		}
		total += each
	}
	return total / time.Duration(laps), nil
}

// Launch enqueues a kernel as [Scratch.Time] would once, but with no sweep, and does not wait for it.
func (s *Scratch) Launch(k candidates.Kernel) error {
	err := s.rig.stream.WithWorkspace(k.Workspace, func(workspace device.Buffer) error { return s.launchNext(k, workspace) })
	if err != nil || s.method.BackToBack {
		return err
	}
	return s.rig.space()
}

func (s *Scratch) launchNext(k candidates.Kernel, workspace device.Buffer) error {
	s.turn = (s.turn + 1) % s.copies
	return s.launch(k, s.operands(s.turn), workspace)
}

// Quiet is [Rig.Quiet].
func (s *Scratch) Quiet() error { return s.rig.quiet() }

func (s *Scratch) launch(k candidates.Kernel, o device.Operands, workspace device.Buffer) error {
	if err := k.Launch(s.rig.stream, o, workspace); err != nil {
		return fmt.Errorf("%w: %w", ErrLaunch, err)
	}
	return nil
}

// settle waits for launches that ended with some error or none. A kernel that runs a plan may have
// left errors in the stream's queue, which are its own fault and must not reach the next one.
func (s *Scratch) settle(err error) error {
	switch queued := s.rig.stream.Sync(); {
	case errors.Is(queued, device.ErrLost):
		return queued
	case err == nil && queued != nil:
		return fmt.Errorf("%w: %w", ErrLaunch, queued)
	}
	return err
}

// Close gives the memory back to the device.
func (s *Scratch) Close() error {
	stream := s.rig.stream
	var err error
	for _, r := range s.rings {
		err = errors.Join(err, stream.Free(r.memory))
	}
	return errors.Join(err, stream.Free(s.broom), stream.Free(s.product), s.settle(nil), stream.Trim())
}
