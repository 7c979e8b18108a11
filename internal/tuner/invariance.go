package tuner

import (
	"context"
	"errors"
	"fmt"

	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/race"
	"github.com/gemmtune/gemmtune/internal/rig"
)

// errOtherBits is no [rig.ErrWrong], because the candidate is as good as ever without batch invariance.
var errOtherBits = fmt.Errorf("%w: its bits are not those of the reference order", candidates.ErrUnsupported)

// withHarness calls f with what a shape's race checks and times its kernels on. The caller holds the device's lock.
func (t *Tuner) withHarness(ctx context.Context, shape gemm.Shape, method rig.Method, f func(race.Harness) error) error {
	return t.withScratch(ctx, shape, method, func(scratch *rig.Scratch) error {
		if !t.Catalog.BatchInvariant() {
			return f(scratch)
		}
		cancelling := rig.Method{WarmCache: true, Cancelling: true, Background: method.Background}
		return t.withScratch(ctx, shape, cancelling, func(cancelling *rig.Scratch) error {
			h := &invariantHarness{Scratch: scratch, cancelling: cancelling}
			reference, err := t.Catalog.BuildReference(shape)
			if err != nil {
				return err
			}
			h.reference, err = h.fingerprints(ctx, reference)
			if err := errors.Join(err, reference.Release()); err != nil {
				return err
			}
			return f(h)
		})
	})
}

// invariantHarness also checks that a kernel gives the reference's bits, in every row of the shape.
type invariantHarness struct {
	*rig.Scratch
	// cancelling has the operands that show any change in the order of a sum. The ordinary ones show how it is rounded.
	cancelling *rig.Scratch
	reference  [2]uint64
}

func (h *invariantHarness) Check(ctx context.Context, kernel candidates.Kernel) error {
	if err := h.Scratch.Check(ctx, kernel); err != nil {
		return err
	}
	got, err := h.fingerprints(ctx, kernel)
	if err == nil && got != h.reference {
		return errOtherBits
	}
	return err
}

func (h *invariantHarness) fingerprints(ctx context.Context, kernel candidates.Kernel) (all [2]uint64, err error) {
	for i, scratch := range []*rig.Scratch{h.Scratch, h.cancelling} {
		all[i], err = scratch.Fingerprint(ctx, kernel)
		if err != nil {
			break
		}
	}
	return all, err
}
