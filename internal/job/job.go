// Package job tunes many shapes in worker processes, so that a candidate which faults or hangs its
// device costs only its own place in a race.
package job

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
)

const (
	// maxCrashes is how many workers one shape may use up.
	maxCrashes = 10
	// maxLostShapes is how many shapes in a row may do so, before the device itself is taken to be broken.
	maxLostShapes = 3
	// The slowest that a check goes through a GEMM's operations, per second, its reference included.
	gpuPace, hostPace = 1e11, 1e7
)

// Job is how to tune.
type Job struct {
	// Devices each get a worker. Those of one model share the shapes, and each model gets them all.
	Devices []string
	// Command returns a process that calls [Serve] or [Decline].
	Command func(device string) *exec.Cmd
	// Patience is how long a candidate may take for one turn, beyond what its shape needs.
	Patience time.Duration
	// Begin is told of each shape as it is handed out, with the number of those before it and of all.
	// Note is given each line of the log. Neither is called while the other, or itself, is running.
	Begin func(shape gemm.Shape, begun, total int)
	Note  func(string)
}

// run is a job in progress.
type run struct {
	Job
	shapes []gemm.Shape

	mu      sync.Mutex
	crews   map[string]*crew // by model
	begun   int
	results []Result
}

// crew is what the workers on one model of device share.
type crew struct {
	next    int // of the shapes
	culprit culprits
}

// Run tunes shapes in order, and returns how many results there should be. It goes on past a shape that
// fails, and stops when the context ends or no worker could go on. It returns what it finished either way.
func (j Job) Run(ctx context.Context, shapes []gemm.Shape) (results []Result, total int, err error) {
	r := &run{Job: j, shapes: shapes, crews: map[string]*crew{}}
	group, ctx := errgroup.WithContext(ctx)
	var starting sync.WaitGroup
	starting.Add(len(j.Devices))
	for _, address := range j.Devices {
		group.Go(func() error {
			s := &seat{run: r, address: address}
			defer s.vacate()
			err := s.fill(ctx)
			if starting.Done(); err != nil {
				return err
			}
			starting.Wait() // for the total to be known
			return s.work(ctx)
		})
	}
	err = group.Wait()
	return r.results, max(len(r.crews), 1) * len(shapes), err
}

func (r *run) locked(f func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	f()
}

func (r *run) note(line string) { r.locked(func() { r.Note(line) }) }

// seat is a device, and its worker of the moment.
type seat struct {
	*run
	address, model string
	worker         *worker
}

func (s *seat) fill(ctx context.Context) (err error) {
	if s.worker != nil {
		return nil
	}
	s.worker, err = start(ctx, s.Command(s.address), s.note)
	if c, crashed := errors.AsType[*crash](err); crashed {
		return fmt.Errorf("the worker for %s %s as it started", s.address, c.how)
	} else if err != nil {
		return err
	}
	s.locked(func() {
		if s.model = s.worker.model; s.crews[s.model] == nil {
			s.crews[s.model] = &crew{culprit: culprits{}}
		}
	})
	return nil
}

func (s *seat) vacate() {
	if s.worker != nil {
		s.worker.stop()
		s.worker = nil
	}
}

// take returns the next shape for the seat's model, if any is left.
func (s *seat) take() (shape gemm.Shape, found bool) {
	s.locked(func() {
		c := s.crews[s.model]
		if found = c.next < len(s.shapes); found {
			shape = s.shapes[c.next]
			s.Begin(shape, s.begun, len(s.crews)*len(s.shapes))
			c.next, s.begun = c.next+1, s.begun+1
		}
	})
	return shape, found
}

func (s *seat) work(ctx context.Context) error {
	for lostShapes := 0; lostShapes < maxLostShapes; {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		shape, found := s.take()
		if !found {
			return nil
		}
		result, err := s.decide(ctx, shape)
		if errors.Is(err, errGivenUp) {
			result.Failure, lostShapes = fmt.Sprintf("%v: %v", shape, err), lostShapes+1
		} else if lostShapes = 0; err != nil {
			return err
		}
		if result.Failure != "" {
			s.note(result.Failure)
		}
		result.Shape, result.Device = shape, s.model
		s.locked(func() { s.results = append(s.results, result) })
	}
	return fmt.Errorf("%s seems broken: its workers crashed on %d shapes in a row", s.address, maxLostShapes)
}

var errGivenUp = errors.New("its workers keep crashing")

// decide asks one worker after another, each with the last one's killer left out.
func (s *seat) decide(ctx context.Context, shape gemm.Shape) (Result, error) {
	for crashes, unexplained := 0, 0; crashes < maxCrashes && unexplained < 2; crashes++ {
		if err := s.fill(ctx); err != nil {
			return Result{}, err
		}
		r := request{Shape: shape.String()}
		s.locked(func() { r.Fatal = s.crews[s.model].culprit.barredFrom(shape) })
		result, err := s.worker.ask(ctx, r, s.patience(shape))
		c, crashed := errors.AsType[*crash](err)
		if !crashed {
			return result, err
		}
		if s.vacate(); c.candidate == "" {
			unexplained++
			s.note(fmt.Sprintf("%v: the worker on %s %s.", shape, s.address, c.how))
			continue
		}
		s.locked(func() { s.crews[s.model].culprit.add(c.candidate, shape, c.how) })
		s.note(fmt.Sprintf("%v: %s %s. It is excluded, and a new worker goes on.", shape, c.candidate, c.how))
	}
	return Result{}, errGivenUp
}

func (s *seat) patience(shape gemm.Shape) time.Duration {
	pace := gpuPace
	if s.address == device.Host {
		pace = hostPace
	}
	const longest = 24 * time.Hour // short of an overflow
	return min(s.Patience, longest) + time.Duration(min(shape.FLOPs()/pace, longest.Seconds())*float64(time.Second))
}
