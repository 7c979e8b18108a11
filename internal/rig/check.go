package rig

import (
	"context"
	"errors"
	"fmt"

	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/internal/operand"
)

// scalars are the alpha and beta of one check.
type scalars struct{ alpha, beta float32 }

// checks has each pair for which kernels tend to have a path of their own, and a general one.
var checks = []scalars{{1, 0}, {-0.75, 1.25}, {0.5, 0}, {1, 1}}

// Check runs a kernel with several alphas and betas, on a C full of NaN where beta is zero.
// It returns an [ErrWrong] unless every element is within tolerance each time, and all other memory
// near the operands is untouched.
func (s *Scratch) Check(ctx context.Context, k candidates.Kernel) error {
	if !s.referenced {
		if err := s.rig.reference(ctx, s.shape, s.operands(0), s.product); err != nil {
			return err
		}
		s.referenced = true
	}
	var err error
	for _, scalars := range checks {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if err = s.checkWith(ctx, k, scalars); err != nil {
			break
		}
	}
	if err != nil && !errors.Is(err, ErrWrong) && !errors.Is(err, ErrLaunch) {
		return err
	}
	if digest, err := s.digestInputs(); err != nil {
		return err
	} else if digest != s.inputs {
		// The next kernel must not take the blame.
		if err := s.fillInputs(ctx); err != nil {
			return err
		}
		return fmt.Errorf("%w: it writes to its inputs", ErrWrong)
	}
	return err
}

func (s *Scratch) checkWith(ctx context.Context, k candidates.Kernel, scalars scalars) error {
	stream, o := s.rig.stream, s.operands(0).Scaled(scalars.alpha, scalars.beta)
	if err := stream.Fill(s.rings[operand.C].guarded(), poison); err != nil {
		return err
	}
	if scalars.beta != 0 {
		if err := s.rig.randomize(ctx, o.C, s.rings[operand.C].layout, seedOf(operand.C), 1); err != nil {
			return err
		}
	}
	err := stream.WithWorkspace(k.Workspace, func(workspace device.Buffer) error {
		if err := stream.Fill(workspace, poison); err != nil {
			return err
		}
		return s.launch(k, o, workspace)
	})
	if err := s.settle(err); err != nil {
		return err
	}

	found, err := s.rig.compare(comparison{s.shape, o, s.product, s.rings[operand.C].guarded(), toleranceFor(s.shape)})
	switch m, n := uint64(s.shape.M), uint64(s.shape.N); {
	case err != nil:
		return err
	case found.Wrong > 0:
		return fmt.Errorf("%w: %d of %d elements are off with alpha %g and beta %g; batch %d, row %d, column %d is %g and should be %g",
			ErrWrong, found.Wrong, uint64(s.rings[operand.C].layout.Batch)*m*n, scalars.alpha, scalars.beta,
			found.Example/n/m, found.Example/n%m, found.Example%n, found.Got, found.Want)
	case found.Strays > 0:
		return fmt.Errorf("%w: it writes outside C, in %d places", ErrWrong, found.Strays)
	}
	return nil
}
