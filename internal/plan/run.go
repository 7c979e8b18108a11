package plan

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"

	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/internal/candidates/catalog"
	"github.com/gemmtune/gemmtune/internal/operand"
)

// Run validates the operands and enqueues the GEMM on a stream.
func (p *Plan) Run(stream *device.Stream, o *device.Operands) error {
	return p.enqueue(stream, o, func() error { return p.launch(stream, o) })
}

// enqueue validates the operands, orders the stream after other work on them, and calls launch unless C is empty.
func (p *Plan) enqueue(stream *device.Stream, o *device.Operands, launch func() error) error {
	defer runtime.KeepAlive(p) // or the plan's kernels might be released during the launch
	if !p.builder.Calls.Enter() {
		return keepForSync(stream, p.wrap(ErrEngineClosed))
	}
	defer p.builder.Calls.Leave()
	if err := p.validate(stream, o); err != nil {
		return keepForSync(stream, p.wrap(err))
	}
	if p.Shape.Empty() {
		return nil
	}

	var buffers operand.AccessBuffers
	launched := false
	err := stream.Enqueue(operand.Access(o, &buffers), func() error {
		launched = true
		return p.wrap(launch()) // wrapped here, because the stream keeps the error too
	})
	if !launched {
		return p.wrap(err)
	}
	return err
}

// TryRun is like Run, but tries no other kernel if the entrant refuses the operands. Its error wraps
// [candidates.ErrRefused] if C is certainly untouched, and is not kept for the stream's Sync.
//
// Under batch invariance it does try the others, because whatever the caller ran instead would give other bits.
func (p *Plan) TryRun(stream *device.Stream, o *device.Operands) error {
	launched := false
	err := p.enqueue(stream, o, func() error {
		launched = true
		if o.Alpha() == 0 || p.builder.Catalog.BatchInvariant() {
			return p.launch(stream, o)
		}
		return p.try(p.firstRoute(stream), stream, o)
	})
	if err == nil {
		return nil
	}
	stream.Forget(err)
	if !launched {
		return fmt.Errorf("%w: %w", candidates.ErrRefused, err)
	}
	return err
}

func (p *Plan) wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("running %v: %w", p.Shape, err)
}

// keepForSync returns an error, and also leaves it for the stream's next Sync if the stream is usable.
func keepForSync(stream *device.Stream, err error) error {
	_ = stream.Enqueue(device.Access{}, func() error { return err })
	return err
}

func (p *Plan) validate(stream *device.Stream, o *device.Operands) error {
	dev := p.Device()
	if err := CheckStream(stream, dev); err != nil {
		return err
	}
	if o.Workspace.Len() != 0 {
		if err := o.Workspace.Holds(dev, "Workspace", p.Workspace()); err != nil {
			return err
		}
	}
	return p.checker.Check(dev, o)
}

// CheckStream returns an error unless a stream is on an engine's device. The stream may be another engine's.
func CheckStream(stream *device.Stream, dev device.Device) error {
	switch stream.Device() {
	case dev:
		return nil
	case nil:
		return fmt.Errorf("%w: the stream is nil", device.ErrInvalidOperand)
	}
	if got, want := stream.Device().Info().Address, dev.Info().Address; got != want {
		return fmt.Errorf("%w: the stream is on %s, and the engine on %s", device.ErrInvalidOperand, got, want)
	}
	return nil
}

// launch tries each route in turn. It goes on only after a refusal, since any other failure may have written C.
func (p *Plan) launch(stream *device.Stream, o *device.Operands) error {
	if o.Alpha() == 0 {
		return launchKernel(&p.kernels.epilogueOnly, stream, *o)
	}
	var firstRefusal error
	for i, r := range p.kernels.routes {
		if i == 0 {
			r = p.firstRoute(stream)
		}
		if !r.takes(o) {
			continue
		}
		err := p.try(r, stream, o)
		if !errors.Is(err, candidates.ErrRefused) {
			return err
		}
		stream.Forget(err)
		firstRefusal = cmp.Or(firstRefusal, err)
		if !p.warnedOfDetour.Swap(true) {
			p.builder.Logger.Warn().Err(err).Stringer("shape", p.Shape).Str("winner", p.Entrant.FullName()).
				Msg("a slower kernel runs in the winner's place")
		}
	}
	if p.kernels.fallback.Launch == nil {
		return fmt.Errorf("%w: %w", catalog.ErrNotInvariant, firstRefusal)
	}
	return launchKernel(&p.kernels.fallback, stream, *o)
}

// firstRoute returns the entrant's route, or the one that replaces it while the stream is being captured.
func (p *Plan) firstRoute(stream *device.Stream) *route {
	if p.kernels.captured != nil && stream.Capturing() {
		return p.kernels.captured
	}
	return p.kernels.routes[0]
}

var (
	errMisaligned     = fmt.Errorf("%w: the operands are less aligned than it needs", candidates.ErrRefused)
	errShortWorkspace = fmt.Errorf("%w: the workspace is too small for it", candidates.ErrRefused)
)

// try launches a route's kernel, or returns a [candidates.ErrRefused] if it cannot take the operands.
func (p *Plan) try(r *route, stream *device.Stream, o *device.Operands) error {
	switch kernel, err := r.load(); {
	case err != nil:
		return fmt.Errorf("%w: %w", candidates.ErrRefused, err)
	case o.Alignment() < kernel.Alignment:
		return errMisaligned
	case o.Workspace.Len() != 0 && o.Workspace.Len() < kernel.Workspace:
		return errShortWorkspace
	case o.Residual.Len() != 0 && !kernel.TakesResidual:
		return p.launchWithoutResidual(kernel, stream, *o)
	default:
		return launchKernel(kernel, stream, *o)
	}
}

// launchWithoutResidual launches a kernel that knows only of C, which it first makes a copy of the residual.
func (p *Plan) launchWithoutResidual(kernel *candidates.Kernel, stream *device.Stream, o device.Operands) error {
	if o.Beta() != 0 && o.Residual.Addr() != o.C.Addr() {
		copier, err := p.kernels.copyResidual.load()
		if err != nil {
			return fmt.Errorf("%w: %w", candidates.ErrRefused, err)
		}
		if err := launchKernel(copier, stream, o.Scaled(0, 1)); err != nil {
			return err
		}
	}
	o.Residual = device.Buffer{}
	return launchKernel(kernel, stream, o)
}

// launchKernel launches a kernel with the operands' own workspace, or else with the stream's.
func launchKernel(kernel *candidates.Kernel, stream *device.Stream, o device.Operands) error {
	// The workspace is passed apart from the operands. A kernel that hands its operands to another plan must not
	// hand over its own workspace with them.
	given := o.Workspace
	o.Workspace = device.Buffer{}
	if given.Len() != 0 || kernel.Workspace == 0 {
		return kernel.Launch(stream, o, given.Slice(0, kernel.Workspace))
	}

	launched := false
	err := stream.WithWorkspace(kernel.Workspace, func(workspace device.Buffer) error {
		launched = true
		return kernel.Launch(stream, o, workspace)
	})
	if !launched {
		return fmt.Errorf("%w: %w", candidates.ErrRefused, err)
	}
	return err
}
