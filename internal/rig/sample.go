package rig

import (
	"context"
	"errors"
	"time"

	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/routing"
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
	// Background uses the device only while the program's own streams are idle, in steps of a few milliseconds at
	// most, or of one launch if that is longer. If no pause comes, the work ends with [ErrYielded]. It uses only
	// memory that is free, and reclaims none from the program.
	Background bool
	// Routing, if not nil, gives the one routing on which a grouped shape is timed, in place of the typical ones.
	Routing func(gemm.Shape) routing.Ends
	// Cancelling makes inputs whose products cancel, for [Scratch.Fingerprint] alone. It needs WarmCache.
	Cancelling bool
}

// minUngatedTime is the least time of a launch that may be timed without the gate. The CPU's latency then adds about
// a percent at most.
const minUngatedTime = time.Millisecond

// Series is a kernel, and the way in which its samples launch it. It belongs to the first [Scratch] that samples it.
type Series struct {
	// Kernel must have passed [Scratch.Check], which also serves as its warm-up.
	Kernel candidates.Kernel
	// Launches is the most launches in one sample, except that a sample has at least one for each timed routing.
	Launches int
	// InGraph replays the launches from a CUDA graph. It needs a GPU. While the graph is being captured, another
	// thread's cudaDeviceSynchronize would fail, so only a program that controls its whole process may set it.
	InGraph bool
	// NeverBlocks says that the kernel's launches are known not to wait for the device.
	NeverBlocks bool

	// ungated is set once a launch has been found to consist of more kernels than the driver can queue.
	ungated bool
}

// group is the launches of a sample between two L2 flushes.
type group struct {
	launches   int
	backToBack bool // leaves out the spacer between the launches
	ungated    bool
	flush      func() error
	launch     func() error
}

// Time takes one sample of up to n eager launches of a kernel, as [Scratch.Sample] does.
func (s *Scratch) Time(ctx context.Context, k candidates.Kernel, n int) (time.Duration, error) {
	return s.Sample(ctx, &Series{Kernel: k, Launches: n})
}

// Sample takes one sample of a series, and returns the device's time for one launch. It returns an [ErrLaunch] or an
// [ErrBlocks] if the kernel cannot be timed.
func (s *Scratch) Sample(ctx context.Context, series *Series) (time.Duration, error) {
	if !s.calibrated {
		if err := s.rig.ops.calibrate(ctx, s.pacer); err != nil {
			return 0, err
		}
		s.calibrated = true
	}

	perLaunch, err := s.sampleInGroups(ctx, series)
	if !errors.Is(err, ErrBlocks) || !series.NeverBlocks || series.InGraph {
		return perLaunch, err
	}

	// cuBLASLt cuts a huge batch into more kernels than the driver can queue behind the gate. Such a launch is long
	// enough to need no gate.
	series.ungated = true
	perLaunch, err = s.sampleInGroups(ctx, series)
	if err == nil && perLaunch < minUngatedTime {
		series.ungated = false
		return 0, ErrBlocks
	}
	return perLaunch, err
}

// sampleInGroups times a sample's launches in groups of equal size, and returns the mean time of one launch.
// Every sample runs each timed routing equally often, so that samples can be compared.
func (s *Scratch) sampleInGroups(ctx context.Context, series *Series) (time.Duration, error) {
	routings := s.routings.timed()
	launches := max(series.Launches/routings, 1) * routings
	g := group{launches: s.groupSize(launches), backToBack: s.method.BackToBack, ungated: series.ungated}
	for g.launches%routings != 0 && routings%g.launches != 0 {
		g.launches--
	}
	groups := launches / g.launches

	var total time.Duration
	launchErr := s.rig.stream.WithWorkspace(series.Kernel.Workspace, func(workspace device.Buffer) (err error) {
		g.launch = func() error {
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			return s.launchOnNextCopy(series.Kernel, workspace)
		}
		for i := range groups {
			// The flush comes first in each attempt at a measurement, so a repeated attempt has the same routings.
			firstRouting := i * g.launches % routings
			s.nextRouting = firstRouting
			g.flush = func() error {
				s.nextRouting = firstRouting
				return s.flushL2()
			}

			var perLaunch time.Duration
			if series.InGraph {
				perLaunch, err = s.timeReplay(ctx, replayKey{series, g.launches, firstRouting, workspace.Addr()}, g)
			} else {
				perLaunch, err = s.rig.ops.timeLaunches(ctx, s.pacer, g)
			}
			if err != nil {
				return err
			}
			total += perLaunch
		}
		return nil
	})
	return total / time.Duration(groups), s.waitForLaunches(launchErr)
}

// groupSize returns how many of a sample's launches may run between two L2 flushes.
//
// A group uses each copy of the operands at most once. Rotation alone is not enough, because a kernel whose loads
// are marked evict-first would find part of a copy still cached on its next visit.
func (s *Scratch) groupSize(launches int) int {
	if s.flushBuffer.Len() == 0 || s.method.BackToBack { // a second flush would be a kernel between the launches
		return launches
	}
	return min(launches, s.copyCount)
}

// flushL2 enqueues an L2 flush, if the method and the device call for one.
func (s *Scratch) flushL2() error {
	if s.flushBuffer.Len() == 0 {
		return nil
	}
	return s.rig.ops.flushL2(s.flushBuffer)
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

// launchOnNextCopy enqueues a kernel on the next copy of the operands in the rotation, and on the next routing.
func (s *Scratch) launchOnNextCopy(k candidates.Kernel, workspace device.Buffer) error {
	s.lastCopy = (s.lastCopy + 1) % s.copyCount
	operands := s.operands(s.lastCopy, s.routings.checked+s.nextRouting)
	s.nextRouting = (s.nextRouting + 1) % s.routings.timed()
	return s.launch(k, operands, workspace)
}
