package autotune

import (
	"errors"
	"fmt"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
)

// Source is where a plan's choice came from.
type Source string

// The sources. Later releases may add more.
const (
	Tuned   Source = "tuned"   // a race that this engine ran
	Cached  Source = "cached"  // the database
	Untuned Source = "untuned" // nothing was timed: C is empty, or see [Plan.Unsettled]
)

// Plan is a shape with its kernel chosen. It is safe for concurrent use, on any streams of its
// device, until its engine closes.
type Plan struct {
	engine    *Engine
	shape     gemm.Shape
	source    Source
	decision  cache.Decision
	entrant   cache.Entrant
	unsettled error

	kernel candidates.Kernel
	// anyAlignment takes the operands that kernel cannot, and noProduct those with alpha zero.
	anyAlignment, noProduct candidates.Kernel
}

func (e *Engine) newPlan(d cache.Decision, entrant cache.Entrant, source Source) (*Plan, error) {
	p := &Plan{engine: e, shape: d.Shape, source: source, decision: d, entrant: entrant}
	emptySum := d.Shape
	emptySum.K = 0
	var errs [3]error
	p.kernel, errs[0] = build(e.backend.family(entrant.Family), d.Shape, entrant)
	p.anyAlignment, errs[1] = e.buildFallback(d.Shape)
	p.noProduct, errs[2] = e.buildFallback(emptySum)
	if err := errors.Join(errs[:]...); err != nil {
		return nil, errors.Join(fmt.Errorf("building %s: %w", entrant.FullName(), err), p.release())
	}
	return p, nil
}

func (e *Engine) buildFallback(shape gemm.Shape) (candidates.Kernel, error) {
	offers, err := e.backend.fallback.Offer(shape)
	if err != nil {
		return candidates.Kernel{}, err
	}
	return e.backend.fallback.Build(shape, offers[0])
}

func (p *Plan) release() error {
	return errors.Join(p.kernel.Release(), p.anyAlignment.Release(), p.noProduct.Release())
}

// Run checks the operands and enqueues the GEMM on a stream. It does not wait for the device.
//
// Operands should be aligned to 16 bytes. Less aligned ones give a correct result by a slower kernel.
func (p *Plan) Run(stream device.Stream, operands device.Operands) error {
	if !p.engine.calls.enter() {
		return errClosed
	}
	defer p.engine.calls.leave()
	err := p.validate(stream, operands)
	if err == nil && !p.shape.Empty() {
		err = launch(p.kernelFor(operands), stream, operands)
	}
	if err != nil {
		return fmt.Errorf("running %v: %w", p.shape, err)
	}
	return nil
}

func (p *Plan) validate(stream device.Stream, operands device.Operands) error {
	dev := p.engine.Device()
	if stream == nil || stream.Device() == nil {
		return fmt.Errorf("%w: the stream is nil", device.ErrInvalidOperand)
	}
	if got, want := stream.Device().Info().Address, dev.Info().Address; got != want {
		return fmt.Errorf("%w: the stream is on %s, and the plan on %s", device.ErrInvalidOperand, got, want)
	}
	return operands.Validate(dev, p.shape)
}

func (p *Plan) kernelFor(operands device.Operands) *candidates.Kernel {
	switch {
	case operands.Alpha() == 0:
		return &p.noProduct
	case operands.Alignment() < p.kernel.Alignment:
		return &p.anyAlignment
	}
	return &p.kernel
}

func launch(k *candidates.Kernel, stream device.Stream, operands device.Operands) error {
	return stream.Workspace().Use(stream, k.Workspace, func(workspace device.Buffer) error {
		return k.Launch(stream, operands, workspace)
	})
}

// Shape returns the plan's shape, in canonical form.
func (p *Plan) Shape() gemm.Shape { return p.shape }

// Source says where the plan's choice came from.
func (p *Plan) Source() Source { return p.source }

// Winner returns the full name of the candidate that runs, or "" if C is empty.
func (p *Plan) Winner() string { return p.entrant.FullName() }

// Entrant returns the record of the candidate that runs. That is the decision's winner, unless this
// engine lacks or excludes it.
func (p *Plan) Entrant() cache.Entrant { return p.entrant }

// Decision returns the whole race behind the plan.
func (p *Plan) Decision() cache.Decision { return p.decision.Clone() }

// Unsettled returns why the plan's choice was not stored: [ErrNoisy], [ErrBudget] or
// [device.ErrOutOfMemory]. The plan is correct but may be slow, and the next engine will race again.
// For any other plan it returns nil.
func (p *Plan) Unsettled() error { return p.unsettled }
