package preload

import (
	"errors"
	"fmt"
	"sync"

	"github.com/gemmtune/gemmtune/autotune"
	"github.com/gemmtune/gemmtune/cuda"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/bridge"
	"github.com/gemmtune/gemmtune/internal/candidates/cublaslt"
	lt "github.com/gemmtune/gemmtune/internal/cublaslt"
	"github.com/gemmtune/gemmtune/internal/journal"
	"github.com/gemmtune/gemmtune/internal/workload"
)

var (
	errNoDriver = errors.New("the program has not loaded CUDA's driver")
	errReset    = errors.New("the program has reset the GPU")

	errNoCuBLASLt   = errors.New("none of cuBLASLt's kernels is used, because this version could break a graph capture")
	errNoBackground = errors.New("nothing is tuned in the background, because this cuBLASLt could then break a graph capture")
)

// engine serves the calls that are made on one device.
type engine struct {
	*autotune.Engine
	gpu     cuda.Properties // zero on the host
	target  journal.Target
	context uint64
	tunes   bool // whether a miss is raced at once
	streams streams
	// breaksCaptures reports whether making a plan could invalidate the program's graph capture.
	breaksCaptures func() bool
}

// engineAt returns the engine of a call's device, and opens it on first use.
func (r *Router) engineAt(site Site) (*engine, error) {
	r.mu.Lock()
	open := r.engines[site.Ordinal]
	if open == nil {
		open = sync.OnceValues(func() (*engine, error) { return r.addEngine(site) })
		r.engines[site.Ordinal] = open
	}
	r.mu.Unlock()

	e, err := open()
	if err == nil && e.context != site.Context {
		return nil, errReset // the engine's kernels and memory went with the old context
	}
	return e, err
}

func (r *Router) addEngine(site Site) (*engine, error) {
	e, err := openEngine(r.settings, site)
	switch {
	case err != nil:
	case r.settings.invariant && e.breaksCaptures():
		// A shape that is first met in a capture must be served too. No reference order is cuBLASLt's, so the bits stay.
		r.warn(errors.Join(errNoCuBLASLt, e.Close()))
		withoutLibrary := r.settings
		withoutLibrary.cuBLASLt = autotune.Off
		e, err = openEngine(withoutLibrary, site)
	case r.settings.policy == autotune.Background && e.breaksCaptures():
		// A race in the background cannot see the program's captures, so it could not keep out of them.
		r.warn(errors.Join(errNoBackground, e.Close()))
		untimed := r.settings
		untimed.policy = autotune.Untimed
		e, err = openEngine(untimed, site)
	}
	if err != nil {
		if !r.settings.invariant { // or else passing the call on gives the warning
			r.warn(fmt.Errorf("calls go to cuBLAS: %w", err))
		}
		return nil, err
	}
	if err := e.DatabaseError(); err != nil {
		r.warn(fmt.Errorf("going on without a database: %w", err))
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	r.opened = append(r.opened, e)
	return e, nil
}

func openEngine(s settings, site Site) (*engine, error) {
	address := fmt.Sprintf("cuda:%d", site.Ordinal)
	if site.Ordinal == NoDriver {
		if !s.onHost {
			return nil, errNoDriver
		}
		address = device.Host
	}
	options := s.options(address, site.CuBLASLt)
	opened, err := autotune.Open(options)
	if err != nil {
		return nil, err
	}

	e := &engine{Engine: opened, context: site.Context, tunes: s.policy == autotune.TuneNow}
	e.target = journal.Target{
		Model:          opened.Device().Info().Model,
		Address:        address,
		VisibleDevices: s.visibleDevices,
		CuBLASLt:       options.CuBLASLt,
		NoBorrow:       s.noBorrow,
		BatchInvariant: s.invariant,
	}
	e.breaksCaptures = sync.OnceValue(func() bool {
		// Features has the versions too, but it decodes every shipped decision.
		versions := bridge.ResolverOf(opened).Catalog.Families.Versions()
		version, err := lt.ParseVersion(versions[cublaslt.Spec.Name])
		return err == nil && cublaslt.HeuristicBreaksCaptures(version)
	})
	if err := e.openStreams(site.Ordinal, s); err != nil {
		return nil, errors.Join(err, opened.Close())
	}
	return e, nil
}

func (e *engine) openStreams(ordinal int, s settings) error {
	if ordinal == NoDriver {
		stream, err := e.Device().NewStream()
		e.streams = hostStream{stream}
		return err
	}

	// The program may destroy a stream at any time, and an engine queries and waits for the streams of its own device.
	// So the program's streams are borrowed through another handle to the GPU, which also has its own memory limit.
	gpu, err := cuda.Open(ordinal)
	if err != nil {
		return err
	}
	gpu.Memory().SetLimit(s.memory)
	e.gpu = gpu.Properties()
	e.streams = &gpuStreams{gpu: gpu, invariant: s.invariant, byHandle: map[uintptr]*programStream{}}
	return nil
}

// dispatch returns the plan of a shape, as the policy says. It never races during a capture.
func (e *engine) dispatch(shape gemm.Shape, site Site) (*autotune.Plan, error) {
	plan, err := e.DispatchUntimed(shape)
	if !e.tunes || site.Capturing || err == nil && isSettled(plan) {
		return plan, err
	}
	// A race is stored only if the GPU is idle, and the program has usually queued work ahead of this call.
	var raced *autotune.Plan
	raceErr := e.streams.wait(site.Stream)
	if raceErr == nil {
		raced, raceErr = e.Dispatch(shape)
	}
	if raceErr != nil && e.target.BatchInvariant {
		return plan, err // the untimed plan has the same bits, and cuBLAS does not
	}
	return raced, raceErr
}

// missOf returns the journal's entry for a shape that has no decision.
func (e *engine) missOf(shape gemm.Shape) journal.Entry {
	return journal.Entry{
		Cost:           workload.EstimatedCost(shape),
		Miss:           journal.Miss{Shape: shape, Target: e.target},
		BatchInvariant: e.target.BatchInvariant,
	}
}

// verdicts says whether to serve a plan's eager calls, and its captured ones.
func (e *engine) verdicts(plan *autotune.Plan, fastAccumulation bool) (eager, captured verdict) {
	switch {
	case e.target.BatchInvariant:
		return verdict{}, verdict{} // cuBLAS would give other bits, however fast it is
	case plan.Source() == autotune.Untuned:
		return verdict{reason: reasonMiss}, verdict{reason: reasonMiss}
	case e.target.Address == device.Host:
		return verdict{}, verdict{} // the host has no cuBLAS to compare with
	}
	return weigh(plan.Decision(), plan.Entrant(), plan.Workspace(), fastAccumulation)
}
