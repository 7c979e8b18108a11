package autotune

import (
	"errors"
	"fmt"
	"runtime"

	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/device"
)

// Run checks the operands and enqueues the GEMM on a stream, which may be under graph capture.
// It does not wait for the device, unless the stream's workspace must grow and memory has run out.
// An error is also kept for the stream's next Sync.
//
// If the winner cannot take the operands, because they are less aligned than it needs or there is no
// room for its workspace, the next fastest finalist that can runs instead, or else the fallback.
// The first such run of a plan logs a warning.
func (p *Plan) Run(stream *device.Stream, o device.Operands) error {
	if !p.engine.calls.Enter() {
		return p.refuse(stream, errClosed)
	}
	defer p.engine.calls.Leave()
	if err := p.validate(stream, &o); err != nil {
		return p.refuse(stream, err)
	}
	if p.shape.Empty() {
		return nil
	}
	access := device.Access{Reads: []device.Buffer{o.A, o.B, o.Bias}, Writes: []device.Buffer{o.C, o.Workspace}}
	launched := false
	err := stream.Enqueue(access, func() error {
		launched = true
		return p.wrap(p.launch(stream, o))
	})
	if !launched {
		return p.wrap(err)
	}
	return err
}

func (p *Plan) wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("running %v: %w", p.shape, err)
}

// refuse returns an error, and leaves it in the stream's queue if there is a stream to take it.
func (p *Plan) refuse(stream *device.Stream, err error) error {
	err = p.wrap(err)
	_ = stream.Enqueue(device.Access{}, func() error { return err })
	return err
}

func (p *Plan) validate(stream *device.Stream, o *device.Operands) error {
	if err := p.engine.owns(stream); err != nil {
		return err
	}
	dev := p.engine.Device()
	if o.Workspace.Len() != 0 {
		if err := o.Workspace.Holds(dev, "Workspace", p.Workspace()); err != nil {
			return err
		}
	}
	return p.extents.Check(dev, o)
}

// launch tries each route until one has had the chance to write C.
func (p *Plan) launch(stream *device.Stream, o device.Operands) error {
	defer runtime.KeepAlive(p) // or its kernels might be released
	if o.Alpha() == 0 {
		return launch(&p.noProduct, stream, o)
	}
	for _, r := range p.routes {
		err := r.try(stream, o)
		if !errors.Is(err, candidates.ErrRefused) {
			return err
		}
		stream.Forget(err)
		if !p.detoured.Swap(true) {
			p.engine.options.Logger.Warn().Err(err).Stringer("shape", p.shape).Str("winner", p.Winner()).Msg("a slower kernel runs in the winner's place")
		}
	}
	return launch(&p.fallback, stream, o)
}

var (
	errMisaligned     = fmt.Errorf("%w: the operands are less aligned than it needs", candidates.ErrRefused)
	errShortWorkspace = fmt.Errorf("%w: the workspace is too small for it", candidates.ErrRefused)
)

// try launches the route's kernel, or returns a [candidates.ErrRefused].
func (r *route) try(stream *device.Stream, o device.Operands) error {
	switch k, err := r.load(); {
	case err != nil:
		return fmt.Errorf("%w: %w", candidates.ErrRefused, err)
	case o.Alignment() < k.Alignment:
		return errMisaligned
	case o.Workspace.Len() != 0 && o.Workspace.Len() < k.Workspace:
		return errShortWorkspace
	default:
		return launch(k, stream, o)
	}
}

func launch(k *candidates.Kernel, stream *device.Stream, o device.Operands) error {
	// A kernel that hands its operands to another plan must not hand over its own workspace with them.
	given := o.Workspace
	o.Workspace = device.Buffer{}
	if given.Len() != 0 || k.Workspace == 0 {
		return k.Launch(stream, o, given.Slice(0, k.Workspace))
	}
	started := false
	err := stream.WithWorkspace(k.Workspace, func(workspace device.Buffer) error {
		started = true
		return k.Launch(stream, o, workspace)
	})
	if !started {
		return fmt.Errorf("%w: %w", candidates.ErrRefused, err)
	}
	return err
}
