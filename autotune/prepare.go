package autotune

import (
	"context"
	"errors"
	"fmt"

	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
)

// Prepare does beforehand what would otherwise delay the first use of some shapes. It looks up or
// tunes each, loads its kernel, and reserves workspace for all of them on each stream.
// Under [TuneNow] it races the very shapes given, even one whose plan is [Borrowed] or [Plan.Unsettled].
// The old plan keeps working.
//
// It returns the plans in the shapes' order. After an error, those are the ones that it finished.
func (e *Engine) Prepare(ctx context.Context, shapes []gemm.Shape, streams ...*device.Stream) ([]*Plan, error) {
	for _, shape := range shapes {
		if err := shape.Validate(); err != nil {
			return nil, err
		}
	}
	for _, stream := range streams {
		if err := e.owns(stream); err != nil {
			return nil, err
		}
	}
	var plans []*Plan
	workspace := 0
	for _, shape := range shapes {
		plan, err := e.dispatch(ctx, shape, settledPlan)
		if err != nil {
			return plans, err
		}
		if err := e.during(ctx, plan.warmUp); err != nil {
			return plans, fmt.Errorf("loading the kernel of %v: %w", plan.shape, withContextError(ctx, err))
		}
		plans, workspace = append(plans, plan), max(workspace, plan.Workspace())
	}
	for _, stream := range streams {
		if err := stream.WithWorkspace(workspace, func(device.Buffer) error { return nil }); err != nil {
			return plans, fmt.Errorf("reserving workspace: %w", err)
		}
	}
	return plans, nil
}

// warmUp builds the plan's routes, and launches it once, which is the only way to make cuBLASLt load a kernel.
// If there is no room for operands, the kernel is left to load on its first real launch.
func (p *Plan) warmUp(ctx context.Context) error {
	for _, r := range p.routes {
		_, _ = r.load() // Run passes over any that fails
	}
	if p.source == Tuned || p.shape.Empty() || p.warm.Load() {
		return nil
	}
	// The launch would disturb a race.
	if err := p.engine.turn.acquire(ctx); err != nil {
		return err
	}
	defer p.engine.turn.release()
	stream, err := p.engine.Device().NewStream()
	if err != nil {
		return err
	}
	err = p.runOnZeros(stream)
	if closeErr := stream.Close(); err == nil {
		err = closeErr
	}
	if errors.Is(err, device.ErrOutOfMemory) || errors.Is(err, device.ErrTooBig) {
		return nil
	}
	p.warm.Store(err == nil)
	return err
}

func (p *Plan) runOnZeros(stream *device.Stream) (err error) {
	s := p.shape
	inputs, err := stream.Alloc(max(s.A().Bytes(), s.B().Bytes(), s.Bias().Bytes()))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, stream.Free(inputs)) }()
	c, err := stream.Alloc(s.C().Bytes())
	if err != nil {
		return err
	}
	o := device.Operands{A: inputs, B: inputs, C: c, Bias: inputs.Slice(0, s.Bias().Bytes())}
	return errors.Join(stream.Fill(inputs, 0), p.Run(stream, o), stream.Free(c))
}
