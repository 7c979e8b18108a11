package bench

import (
	"context"
	"errors"
	"slices"

	"github.com/gemmtune/gemmtune/autotune"
	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/internal/rig"
)

// entrant is a kernel, and the operands on which it is checked and timed.
type entrant struct {
	kernel  candidates.Kernel
	scratch *rig.Scratch
}

func (e entrant) check(ctx context.Context) error { return e.scratch.Check(ctx, e.kernel) }

// contest is a plan and the baseline's kernels for its shape, ready to be launched.
type contest struct {
	plan entrant
	// baselines has the default first. It is empty if there is nothing to compare with, and notes then says why.
	baselines []entrant
	notes     BaselineNotes

	cleanUps []func() error
}

// newContest allocates the operands of a plan and of its baselines. They share them, unless the baselines need a
// padded shape. The caller must close the contest, even if there is an error.
func (b *Bench) newContest(ctx context.Context, plan *autotune.Plan, method rig.Method) (*contest, error) {
	c := &contest{}
	shape := plan.Shape()
	target, kernels, err := b.buildBaselines(plan, &c.notes)
	c.cleanUps = append(c.cleanUps, func() error { return releaseAll(kernels) })
	if err != nil {
		return c, err
	}

	scratch, err := b.rig.NewScratch(ctx, shape, method)
	if err != nil {
		return c, err
	}
	c.cleanUps = append(c.cleanUps, scratch.Close)
	c.plan = entrant{planKernel(plan), scratch}

	if target.shape != shape {
		scratch, err = b.rig.NewScratch(ctx, target.shape, method)
		if err != nil {
			return c, err
		}
		c.cleanUps = append(c.cleanUps, scratch.Close)
	}
	for _, kernel := range kernels {
		c.baselines = append(c.baselines, entrant{kernel, scratch})
	}
	c.padScales(b.rig.Stream(), target, method)
	return c, nil
}

// buildBaselines returns the kernels with which a plan is compared and the GEMM that they run, and fills in the notes.
// The caller must release the kernels, even if there is an error.
func (b *Bench) buildBaselines(plan *autotune.Plan, notes *BaselineNotes) (padded, []candidates.Kernel, error) {
	shape := plan.Shape()
	if shape.Groups > 0 {
		kernel, name, err := buildOwnDefault(b.catalog, plan)
		notes.Missing, notes.OwnDefault = errGrouped, name
		return unpadded(shape), []candidates.Kernel{kernel}, err
	}

	target, kernels, err := b.baseline.build(shape)
	// cuBLASLt lacks many kinds of FP8 GEMM. It has every dense kind, so a missing kernel is then a failure.
	if errors.Is(err, errNoBaseline) && shape.Type.HasScales() {
		notes.Missing = err
		return unpadded(shape), kernels, nil
	}
	notes.Padding = target.changes
	return target, kernels, err
}

// padScales gives the baselines B's scales with padded rows, if that is how they read them.
func (c *contest) padScales(stream *device.Stream, target padded, method rig.Method) {
	scales := &paddedScales{packed: target.shape.ScalesOfB(), padded: target.scalesOfB, copies: maxLaunches}
	if scales.packed == scales.padded {
		return
	}
	if method.WarmCache {
		scales.copies = 1
	}
	for i := range c.baselines {
		c.baselines[i].kernel = scales.wrap(c.baselines[i].kernel)
	}
	c.cleanUps = append(c.cleanUps, func() error { return stream.Free(scales.memory) })
}

// checkIdle returns a [rig.ErrBusy] if other work has disturbed a sample of the plan or of a baseline.
func (c *contest) checkIdle(ctx context.Context) error {
	err := c.plan.scratch.CheckIdle(ctx)
	if err == nil && len(c.baselines) > 0 && c.baselines[0].scratch != c.plan.scratch {
		return c.baselines[0].scratch.CheckIdle(ctx)
	}
	return err
}

func (c *contest) close() (err error) {
	for _, cleanUp := range slices.Backward(c.cleanUps) {
		err = errors.Join(err, cleanUp())
	}
	return err
}

// planKernel wraps a plan as a kernel, so that it is timed through [autotune.Plan.Run], as a program runs it.
//
// The plan gets its workspace from the rig, as the baselines do. A graph that owns a workspace takes about a
// microsecond longer to replay, which is nothing to a whole model, but would show in a graph of a few launches.
func planKernel(plan *autotune.Plan) candidates.Kernel {
	return candidates.Kernel{
		Workspace: plan.Workspace(),
		Launch: func(stream *device.Stream, operands device.Operands, workspace device.Buffer) error {
			operands.Workspace = workspace
			return plan.Run(stream, operands)
		},
	}
}
