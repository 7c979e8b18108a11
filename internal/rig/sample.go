package rig

import (
	"context"
	"time"

	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/device"
)

// Method says how launches are timed. Its zero value runs a GEMM as a model does: with a cold L2 cache, and with
// another kernel between the launches.
type Method struct {
	// WarmCache uses the same operands for every launch, and never flushes the L2 cache.
	WarmCache bool
	// BackToBack omits the spacer, so that no other kernel runs between the launches.
	BackToBack bool
	// NoFlush omits the L2 flush. Only the rotation through the operands' copies, and any launches of other shapes,
	// then keep the cache cold.
	NoFlush bool
}

// Time takes one sample of up to n launches of a kernel, and returns the device's time for one launch. The kernel
// must have passed [Scratch.Check], which also serves as its warm-up. Time returns an [ErrLaunch] or an [ErrBlocks]
// if the kernel cannot be timed.
func (s *Scratch) Time(ctx context.Context, k candidates.Kernel, n int) (time.Duration, error) {
	if !s.calibrated {
		if err := s.rig.ops.calibrate(); err != nil {
			return 0, err
		}
		s.calibrated = true
	}

	var perLaunch time.Duration
	launchErr := s.rig.stream.WithWorkspace(k.Workspace, func(workspace device.Buffer) (err error) {
		launch := func() error {
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			return s.launchOnNextCopy(k, workspace)
		}
		if s.flushBuffer.Len() == 0 {
			perLaunch, err = s.rig.ops.timeLaunches(n, s.method.BackToBack, launch)
		} else {
			perLaunch, err = s.timeWithFlushes(n, launch)
		}
		return err
	})
	return perLaunch, s.waitForLaunches(launchErr)
}

// timeWithFlushes times up to n launches in groups of equal size, and returns the mean time of one launch. An
// untimed L2 flush comes before each group.
//
// A group uses each copy of the operands at most once. Rotation alone is not enough, because a kernel whose loads
// are marked evict-first would find part of a copy still cached on its next visit.
func (s *Scratch) timeWithFlushes(n int, launch func() error) (time.Duration, error) {
	groupSize := min(n, s.copyCount)
	if s.method.BackToBack {
		groupSize = n // a second flush would be a kernel between the launches
	}
	groups := n / groupSize

	var total time.Duration
	for range groups {
		if err := s.rig.ops.flushL2(s.flushBuffer); err != nil {
			return 0, err
		}
		perLaunch, err := s.rig.ops.timeLaunches(groupSize, s.method.BackToBack, launch)
		if err != nil {
			return 0, err
		}
		total += perLaunch
	}
	return total / time.Duration(groups), nil
}

// Launch enqueues one launch of a kernel as [Scratch.Time] would, but with no L2 flush. It does not wait for the
// kernel to finish.
func (s *Scratch) Launch(k candidates.Kernel) error {
	err := s.rig.stream.WithWorkspace(k.Workspace, func(workspace device.Buffer) error {
		return s.launchOnNextCopy(k, workspace)
	})
	if err != nil || s.method.BackToBack {
		return err
	}
	return s.rig.ops.launchSpacer()
}

// launchOnNextCopy enqueues a kernel on the next copy of the operands in the rotation.
func (s *Scratch) launchOnNextCopy(k candidates.Kernel, workspace device.Buffer) error {
	s.lastCopy = (s.lastCopy + 1) % s.copyCount
	return s.launch(k, s.operands(s.lastCopy), workspace)
}
