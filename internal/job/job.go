// Package job tunes a list of shapes in worker processes. If a candidate faults the GPU, crashes or hangs, the
// job excludes that candidate and races the shape again in a new worker.
//
// [Job.Run] runs in the parent process, with one supervisor goroutine for each device. [Serve] runs in each
// worker. [Shard] orders the shapes and divides them between machines.
package job

import (
	"context"
	"os/exec"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/gemmtune/gemmtune/gemm"
)

// Job configures the workers that tune a list of shapes.
type Job struct {
	// Devices are the addresses of the devices to tune on, with one worker each. Devices of the same model
	// divide the shapes between them, and every model tunes all the shapes.
	Devices []string
	// Command returns an unstarted worker process for a device. The process must call [Serve] or
	// [ReportStartError].
	Command func(device string) *exec.Cmd
	// HangTimeout is how long one check or one sample of a candidate may take before the candidate counts as
	// hung. The job adds an allowance for the size of the shape.
	HangTimeout time.Duration

	// OnShape is called when a shape is handed to a worker, with the number of shapes handed out before it and
	// the number in the whole job. Calls to OnShape and Log never overlap.
	OnShape func(shape gemm.Shape, started, total int)
	// Log is called with each line of the job's log, which includes whatever the workers print.
	Log func(line string)
}

// Run tunes the shapes in order. It continues past a shape that fails, and stops early if the context ends or
// if an error occurs that a new worker would not cure.
//
// Run returns the results that it finished, even with an error. The total is the number of results in a
// complete job: one for each shape on each model of device.
func (j Job) Run(ctx context.Context, shapes []gemm.Shape) (results []Result, total int, err error) {
	state := &jobState{Job: j, shapes: shapes, models: map[string]*modelState{}}
	group, ctx := errgroup.WithContext(ctx)

	var starting sync.WaitGroup
	starting.Add(len(j.Devices))
	for _, address := range j.Devices {
		group.Go(func() error {
			s := &supervisor{job: state, address: address}
			defer s.stopWorker()

			err := s.ensureWorker(ctx)
			starting.Done()
			if err != nil {
				return err
			}

			starting.Wait() // the total is known only when every worker has reported its model
			return s.tuneShapes(ctx)
		})
	}

	err = group.Wait()
	return state.results, max(len(state.models), 1) * len(shapes), err
}

// jobState is what the supervisors of a running job share. Its methods are safe for concurrent use.
type jobState struct {
	Job
	shapes []gemm.Shape

	mu      sync.Mutex // guards the fields below, and serializes calls to OnShape and Log
	models  map[string]*modelState
	started int // shapes handed out so far, over all models
	results []Result
}

// modelState is the progress of a job on one model of device.
type modelState struct {
	nextShape int // an index into jobState.shapes
	crashes   crashHistory
}

// addModel registers a model of device, unless another worker has done so already.
func (j *jobState) addModel(model string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.models[model] == nil {
		j.models[model] = &modelState{crashes: crashHistory{}}
	}
}

// takeShape hands out the next shape for a model. It returns false if none is left.
func (j *jobState) takeShape(model string) (gemm.Shape, bool) {
	j.mu.Lock()
	defer j.mu.Unlock()

	progress := j.models[model]
	if progress.nextShape >= len(j.shapes) {
		return gemm.Shape{}, false
	}
	shape := j.shapes[progress.nextShape]
	j.OnShape(shape, j.started, len(j.models)*len(j.shapes))
	progress.nextShape++
	j.started++
	return shape, true
}

func (j *jobState) addResult(result Result) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.results = append(j.results, result)
}

func (j *jobState) addCrash(model string, shape gemm.Shape, crash *crashError) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.models[model].crashes.add(crash.candidate, shape, crash.cause)
}

func (j *jobState) exclusions(model string, shape gemm.Shape) map[string]string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.models[model].crashes.exclusions(shape)
}

func (j *jobState) log(line string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.Log(line)
}
