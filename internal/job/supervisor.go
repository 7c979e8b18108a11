package job

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/operand"
	"github.com/gemmtune/gemmtune/internal/routing"
)

const (
	// maxCrashes is the number of worker crashes after which a shape is skipped.
	maxCrashes = 10
	// maxUnexplainedCrashes is the same limit for crashes that no candidate is to blame for.
	maxUnexplainedCrashes = 2
	// maxSkippedShapes is the number of shapes skipped in a row after which the device is taken to be broken.
	maxSkippedShapes = 3

	// slowestGPURate and slowestHostRate are the lowest rates, in FLOP/s, at which a candidate's check gets
	// through a GEMM. They include the time to compute the reference result.
	slowestGPURate  = 1e11
	slowestHostRate = 1e7
	// maxTimeoutTerm caps each term of a hang timeout, so that their sum cannot overflow.
	maxTimeoutTerm = 24 * time.Hour
)

var errTooManyCrashes = errors.New("skipped, because its workers keep crashing")

// supervisor feeds shapes to the worker on one device, and replaces the worker when it crashes.
type supervisor struct {
	job     *jobState
	address string
	model   string  // as the worker reported it
	worker  *worker // nil when no worker is running
}

// ensureWorker starts a worker, unless one is running.
func (s *supervisor) ensureWorker(ctx context.Context) error {
	if s.worker != nil {
		return nil
	}

	w, err := startWorker(ctx, s.job.Command(s.address), s.job.log)
	if _, crashed := errors.AsType[*crashError](err); crashed || isShortage(err) {
		return fmt.Errorf("the worker for %s %s during start-up", s.address, err.Error())
	}
	if err != nil {
		return err
	}

	s.worker = w
	s.model = w.model
	s.job.addModel(s.model)
	return nil
}

func (s *supervisor) stopWorker() {
	if s.worker != nil {
		s.worker.stop()
		s.worker = nil
	}
}

// tuneShapes takes shapes from the job and tunes them, until none is left for this device's model.
func (s *supervisor) tuneShapes(ctx context.Context) error {
	skippedInARow := 0
	for skippedInARow < maxSkippedShapes {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		shape, found := s.job.takeShape(s.model)
		if !found {
			return nil
		}

		result, err := s.tuneShape(ctx, shape)
		switch {
		case errors.Is(err, errTooManyCrashes):
			result.Failure = fmt.Sprintf("%v: %v", shape, err)
			skippedInARow++
		case err != nil:
			return err
		default:
			skippedInARow = 0
		}

		if result.Failure != "" {
			s.job.log(result.Failure)
		}
		result.Shape = shape
		result.Device = s.model
		s.job.addResult(result)
	}
	return fmt.Errorf("%s seems broken: its workers crashed on %d shapes in a row", s.address, maxSkippedShapes)
}

// tuneShape has the worker tune one shape. After a crash it tries again in a new worker, without the candidate
// that was running. It returns errTooManyCrashes if it gives up.
func (s *supervisor) tuneShape(ctx context.Context, shape gemm.Shape) (Result, error) {
	unexplained := 0
	for crashes := 0; crashes < maxCrashes && unexplained < maxUnexplainedCrashes; crashes++ {
		if err := s.ensureWorker(ctx); err != nil {
			return Result{}, err
		}

		req := request{Shape: shape.String(), Fatal: s.job.exclusions(s.model, shape)}
		result, err := s.worker.tune(ctx, req, s.hangTimeout(shape))
		if isShortage(err) {
			wasNew := s.worker.requests == 1
			s.stopWorker()
			if wasNew {
				return Result{Failure: fmt.Sprintf("%v: skipped, because the worker on %s %v", shape, s.address, err)}, nil
			}
			continue // Earlier shapes may have used up the memory, so a new worker may succeed.
		}
		crash, crashed := errors.AsType[*crashError](err)
		if !crashed {
			return result, err
		}

		s.stopWorker()
		if crash.candidate == "" {
			unexplained++
			s.job.log(fmt.Sprintf("%v: the worker on %s %s.", shape, s.address, crash.cause))
			continue
		}
		s.job.addCrash(s.model, shape, crash)
		s.job.log(fmt.Sprintf("%v: candidate %s %s. It is excluded, and tuning continues in a new worker.",
			shape, crash.candidate, crash.cause))
	}
	return Result{}, errTooManyCrashes
}

// hangTimeout returns the job's hang timeout, plus the longest that a check of the shape should take.
func (s *supervisor) hangTimeout(shape gemm.Shape) time.Duration {
	rate := slowestGPURate
	if s.address == device.Host {
		rate = slowestHostRate
	}
	checkSeconds := min(checkedFLOPs(shape)/rate, maxTimeoutTerm.Seconds())
	return min(s.job.HangTimeout, maxTimeoutTerm) + time.Duration(checkSeconds*float64(time.Second))
}

// checkedFLOPs returns the work to which the time of a check is proportional.
//
// A grouped shape is checked on several routings. Its check also fills, reads or compares every group's matrix,
// even if few groups have rows, so each element of those counts as one multiply-add.
func checkedFLOPs(shape gemm.Shape) float64 {
	if shape.Groups == 0 {
		return shape.FLOPs()
	}
	perGroup := shape.B()
	if shape.GroupsDivideK() {
		perGroup = shape.C()
	}
	return float64(len(routing.Awkward(shape))) * (shape.FLOPs() + 2*operand.Elements(perGroup))
}
