package rig

import (
	"context"
	"errors"
	"fmt"

	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/operand"
)

// scalars is the alpha and beta of one launch.
type scalars struct {
	alpha, beta float32
	// onResidual says that beta multiplies a residual, and not C.
	onResidual bool
}

// checkedScalars lists the launches of a check. Kernels tend to have special code for an alpha of 1 and for a beta
// of 0 or 1, so the list has those cases as well as a general one.
var checkedScalars = []scalars{{alpha: 1}, {alpha: -0.75, beta: 1.25}, {alpha: 0.5}, {alpha: 1, beta: 1, onResidual: true}}

// comparison describes the output of one launch, and what to compare it with.
type comparison struct {
	parts       []operand.Part // C must still be poison outside them
	product     device.Buffer  // the reference's op(A)·op(B)
	cWithGuards device.Buffer  // C and the guard bands around it
	tolerance   tolerance
}

// productOf returns the piece of a whole GEMM's packed product that starts with one part's.
func productOf(part operand.Part, product device.Buffer) device.Buffer {
	return product.Slice(part.FirstOfProduct*gemm.F32.Size(), product.Len())
}

// findings is the result of a comparison or of a digest. It has the layout of Findings in rig.cu.
type findings struct {
	Wrong       uint64  // the number of elements that are outside the tolerance
	Example     uint64  // the index of one wrong element in the packed product
	Got, Want   float32 // that element's value, and the reference's
	OutOfBounds uint64  // the number of words outside C that were written, or of bytes on the host device
	Digest      uint64  // a checksum of the inputs
}

// Check runs a kernel with several alphas and betas, and on several routings if the shape is grouped.
// Where C is not read, it starts full of NaN. Check returns an
// [ErrWrong] unless every element of every output is within the tolerance, and the inputs, C's padding and the
// guard bands are unchanged. It returns an [ErrLaunch] if a launch fails.
func (s *Scratch) Check(ctx context.Context, k candidates.Kernel) error {
	if err := s.computeProducts(ctx); err != nil {
		return err
	}

	var fault error
	for i := range s.routings.checked * len(checkedScalars) {
		if err := s.pacer.yield(ctx); err != nil {
			return err
		}
		scalars := checkedScalars[i%len(checkedScalars)]
		if scalars.beta != 0 && s.shape.Epilogue.Gated() {
			continue
		}
		err := s.checkLaunch(ctx, k, i/len(checkedScalars), scalars)
		if errors.Is(err, ErrWrong) || errors.Is(err, ErrLaunch) {
			fault = err
			break
		}
		if err != nil {
			return err
		}
	}

	// Even a kernel that has already failed may have damaged the inputs.
	if err := s.checkInputsUnchanged(ctx); err != nil {
		return err
	}
	return fault
}

// computeProducts runs the reference on each checked routing, unless an earlier check has.
func (s *Scratch) computeProducts(ctx context.Context) error {
	if s.hasProducts {
		return nil
	}
	for i, product := range s.products {
		parts := operand.Parts(s.shape, s.operands(checkedCopy, i), s.routings.all[i])
		if err := s.rig.ops.reference(ctx, s.pacer, parts, product); err != nil {
			return err
		}
	}
	s.hasProducts = true
	return nil
}

// checkLaunch launches a kernel once, and compares its output with the reference.
func (s *Scratch) checkLaunch(ctx context.Context, k candidates.Kernel, routingIndex int, scalars scalars) error {
	stream := s.rig.stream
	c := s.copies[operand.C]
	operands := s.operands(checkedCopy, routingIndex).Scaled(scalars.alpha, scalars.beta)
	if scalars.onResidual && k.TakesResidual {
		operands.Residual = s.residual
	}
	parts := s.partsOfC(operands, routingIndex)

	if err := stream.Fill(c.checkedWithGuards(), poison); err != nil {
		return err
	}
	if scalars.beta != 0 {
		for _, part := range parts {
			if err := s.rig.ops.randomize(ctx, part.Operands.Addend(), part.Shape.C(), seedOfC(part), standardNormal); err != nil {
				return err
			}
		}
	}

	if err := s.launchAndWait(ctx, k, operands); err != nil {
		return err
	}
	found, err := s.rig.ops.compare(comparison{
		parts:       parts,
		product:     s.products[routingIndex],
		cWithGuards: c.checkedWithGuards(),
		tolerance:   toleranceFor(s.shape),
	})
	if err != nil {
		return err
	}
	return found.asError(s.shape, scalars)
}

// launchAndWait launches a kernel once, on a workspace full of poison.
func (s *Scratch) launchAndWait(ctx context.Context, k candidates.Kernel, operands device.Operands) error {
	if err := s.yield(ctx); err != nil {
		return err
	}
	launchErr := s.rig.stream.WithWorkspace(k.Workspace, func(workspace device.Buffer) error {
		if err := s.rig.stream.Fill(workspace, poison); err != nil {
			return err
		}
		return s.launch(k, operands, workspace)
	})
	if err := s.waitForLaunches(launchErr); err != nil {
		return err
	}
	return s.yield(ctx)
}

// asError returns an [ErrWrong] that describes the findings of a comparison, or nil if the output was correct.
func (f findings) asError(shape gemm.Shape, scalars scalars) error {
	if f.Wrong > 0 {
		m, n := uint64(shape.M), uint64(shape.N)
		elements := uint64(shape.C().Batch*shape.C().Cols) * m
		batch, row, column := f.Example/n/m, f.Example/n%m, f.Example%n
		return fmt.Errorf(
			"%w: %d of %d elements are off with alpha %g and beta %g; batch %d, row %d, column %d is %g and should be %g",
			ErrWrong, f.Wrong, elements, scalars.alpha, scalars.beta, batch, row, column, f.Got, f.Want)
	}
	if f.OutOfBounds > 0 {
		return fmt.Errorf("%w: it writes outside C, in %d places", ErrWrong, f.OutOfBounds)
	}
	return nil
}

// checkInputsUnchanged returns an [ErrWrong] if a kernel has written to the inputs or to their guard bands. In that
// case it first restores them, so that the next kernel does not take the blame.
func (s *Scratch) checkInputsUnchanged(ctx context.Context) error {
	digest, err := s.digestInputs()
	if err != nil {
		return err
	}
	if digest == s.inputDigest {
		return nil
	}

	if err := s.fillInputs(ctx); err != nil {
		return err
	}
	return fmt.Errorf("%w: it writes to its inputs", ErrWrong)
}
