package rig

import (
	"cmp"
	"context"
	"math"

	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/operand"
)

// Fingerprint returns a checksum of the bits that a kernel gives, with an alpha of 1 and a beta of 0.
// It covers every element, and every checked routing of a grouped shape.
func (s *Scratch) Fingerprint(ctx context.Context, k candidates.Kernel) (sum uint64, err error) {
	c := s.copies[operand.C].checkedWithGuards()
	for routingIndex := range s.routings.checked {
		if err := s.rig.stream.Fill(c, poison); err != nil {
			return 0, err
		}
		if err := s.launchAndWait(ctx, k, s.operands(checkedCopy, routingIndex)); err != nil {
			return 0, err
		}
		digest, err := s.rig.ops.digest(c)
		if err != nil {
			return 0, err
		}
		sum += digest
	}
	return sum, nil
}

// fillCancelling fills an input's checked copy so that the exact product is zero. The second half of K repeats the
// first, with A negated. C then holds nothing but rounding errors, which another order of summation changes
// entirely. On ordinary data, it changes about one 16-bit element in a thousand.
func (s *Scratch) fillCancelling(ctx context.Context, operandIndex int) error {
	copies := s.copies[operandIndex]
	buffer, layout := copies.at(checkedCopy), copies.layout
	if err := cmp.Or(s.rig.stream.Fill(copies.checkedWithGuards(), poison), s.rig.stream.Fill(buffer, 0)); err != nil {
		return err
	}

	// The values are not scaled down by K, so that even FP16 resolves the errors.
	values, _ := splitDeviation(layout.Type, 1)
	switch operandIndex {
	case operand.A, operand.B:
	case operand.ScaleA, operand.ScaleB:
		_, scales := splitDeviation(s.shape.Type, 1)
		return s.rig.ops.randomize(ctx, buffer, layout, 0, distribution{mean: scales.mean})
	case operand.Bias:
		// A bias as small as the errors survives if it is added last, and is lost if the sum starts from it.
		errorSize := 0x1p-22 * math.Sqrt(float64(s.shape.K))
		return s.rig.ops.randomize(ctx, buffer, layout, seedOf(operandIndex), distribution{deviation: float32(errorSize)})
	default:
		return nil
	}

	half, secondHalf := halvesOfK(s.shape, operandIndex, buffer)
	negatedIfA := values
	if operandIndex == operand.A {
		negatedIfA.deviation = -values.deviation
	}
	return cmp.Or(
		s.rig.ops.randomize(ctx, buffer, half, seedOf(operandIndex), values),
		s.rig.ops.randomize(ctx, secondHalf, half, seedOf(operandIndex), negatedIfA),
	)
}

// halvesOfK returns the layout of half of A's or B's K, and the part of its buffer that starts with the second half.
// An odd K's last element is in neither.
func halvesOfK(shape gemm.Shape, operandIndex int, buffer device.Buffer) (half gemm.Layout, secondHalf device.Buffer) {
	o := operand.Table[operandIndex]
	half = o.Layout(shape)
	offset := shape.K / 2
	if rows, _ := o.Axes(shape); rows == operand.K {
		half.Rows, offset = shape.K/2, shape.K/2*half.LD
	} else {
		half.Cols = shape.K / 2
	}
	return half, buffer.Slice(offset*half.Type.Size(), buffer.Len())
}
