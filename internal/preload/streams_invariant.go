package preload

import (
	"errors"
	"fmt"

	"github.com/gemmtune/gemmtune/autotune"
	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/cuda"
	"github.com/gemmtune/gemmtune/device"
)

// Under batch invariance, a plan whose winner refuses the operands tries other kernels, and those may need more
// workspace than the plan says. They must not take it from the program's stream, because the allocator would then wait
// for a stream that the program may have destroyed.

// noWorkspace is too small for any kernel that needs a workspace, so it is never touched. It keeps a plan from taking
// the stream's.
var noWorkspace = device.Borrow(device.Alignment, 1)

// runInvariant serves an eager call with any of a plan's kernels.
func (s *programStream) runInvariant(gpu *cuda.Device, plan *autotune.Plan, o device.Operands) (err error) {
	if plan.Workspace() == 0 {
		restricted := o
		restricted.Workspace = noWorkspace
		err = plan.TryRun(s.Stream, restricted)
	} else {
		err = s.runWithWorkspace(gpu, plan, o)
	}
	mayLackWorkspace := errors.Is(err, candidates.ErrRefused) || errors.Is(err, autotune.ErrNotInvariant)
	if !mayLackWorkspace || errors.Is(err, device.ErrInvalidOperand) {
		return err
	}
	return s.runOnOwner(gpu, plan, o)
}

// runOnOwner runs a plan on a stream of ours, which can allocate any workspace, in order with the program's stream.
func (s *programStream) runOnOwner(gpu *cuda.Device, plan *autotune.Plan, o device.Operands) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	err := s.openOwner(gpu)
	if err == nil {
		err = s.lastUse.Await(s.owner) // the event must go on following the latest use of the workspace
	}
	if err == nil {
		err = s.lastUse.Record(s.Stream)
	}
	if err == nil {
		err = s.lastUse.Await(s.owner)
	}
	if err != nil {
		return fmt.Errorf("%w: %w", candidates.ErrRefused, err)
	}
	return errors.Join(plan.TryRun(s.owner, o), s.lastUse.Record(s.owner), s.lastUse.Await(s.Stream))
}
