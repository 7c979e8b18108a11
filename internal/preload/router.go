// Package preload decides what becomes of each GEMM that the preload library takes from a program, and runs those that
// it serves.
//
// The library's C shim, in cmd/libgemmtune_preload, asks a [Router] once about each distinct call, and keeps the
// [Route] that it gets. So a call that is passed on to cuBLAS never enters Go again.
package preload

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gemmtune/gemmtune/autotune"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/bridge"
	"github.com/gemmtune/gemmtune/internal/journal"
	"github.com/gemmtune/gemmtune/internal/operand"
)

// Action is what the shim does with a call.
type Action int

// The actions.
const (
	PassOn   Action = iota // call the real library
	Serve                  // call [Router.Serve]
	Refuse                 // return an error to the program
	AskAgain               // ask for a new route, because this one was made without the plan that a capture may need
)

// Step is an action, and the counter of the calls that take it. The counter is nil if nothing is counted.
type Step struct {
	Action Action
	Calls  *atomic.Uint64
}

// Route is what becomes of all the calls that differ only in their pointers. Routes can be compared.
type Route struct {
	// Eager is for a stream that is not being captured into a graph, and Captured is for one that is.
	Eager, Captured Step
	// Lifetime, if not zero, is how long the route holds. The shim asks again after that.
	Lifetime time.Duration
	// Template, if not nil, lets the shim serve the usual eager call without [Router.Serve].
	Template *Template
	// WantsCall tells the shim to describe each call that meets this route's obstacle, and to ask for its own route.
	WantsCall bool

	engine *engine
	plan   *autotune.Plan
	call   translation
	bytes  [operand.Count]int // the size of each operand
}

const (
	// waitForWinner is the lifetime of a route whose shape is being tuned in the background.
	waitForWinner = time.Second
	// waitForCapture is the lifetime of a route that could not be made properly during a capture.
	waitForCapture = time.Millisecond
	// waitForMemory is the lifetime of a route for which no batch-invariant plan could be made.
	waitForMemory = time.Second
)

const (
	reasonMiss      = "the shape has no decision yet"
	reasonCapturing = "the shape was first met in a graph capture, which this version of cuBLASLt could break"
	reasonNoPlan    = "no batch-invariant kernel could be built for the shape"
	reasonF16       = "the call allows FP16 arithmetic, which is faster on this GPU than gemmtune's FP32"
)

// Site is where a call was made.
type Site struct {
	// Ordinal is that of the GPU, or [NoDriver].
	Ordinal int
	// Context is the unique ID of the GPU's primary context, which changes if the program resets the GPU.
	Context uint64
	// CuBLASLt is the path of the program's own library.
	CuBLASLt string
	// Stream is the call's CUstream, and Capturing says whether it is being captured.
	Stream    uintptr
	Capturing bool
}

// NoDriver is the [Site.Ordinal] of a program that has not loaded CUDA's driver.
const NoDriver = -1

// Router makes routes, with one engine for each GPU. It is safe for concurrent use.
type Router struct {
	settings settings
	// settingsErr, if not nil, makes every call pass on.
	settingsErr error
	counter     func(journal.Entry) *atomic.Uint64
	warn        func(error)
	// warnedReasons is the set of reasons for which a call has been passed on under batch invariance.
	warnedReasons sync.Map
	warnOfNoPlan  sync.Once

	mu      sync.Mutex
	engines map[int]func() (*engine, error) // by ordinal
	opened  []*engine
}

// NewRouter returns a router with the settings that an environment gives. It counts calls in the counters that counter
// returns, which may be nil. It calls warn with anything that the program's user should be told.
func NewRouter(getenv func(string) string, counter func(journal.Entry) *atomic.Uint64, warn func(error)) *Router {
	r := &Router{counter: counter, warn: warn, engines: map[int]func() (*engine, error){}}
	r.settings, r.settingsErr = readSettings(getenv)
	if r.settingsErr != nil && !r.settings.invariant { // or else passing a call on gives the warning
		warn(fmt.Errorf("every call goes to cuBLAS: %w", r.settingsErr))
	}
	return r
}

// routeOf returns a route that takes the same step whether or not the stream is being captured.
func (r *Router) routeOf(action Action, entry journal.Entry) Route {
	step := Step{Action: action, Calls: r.counter(entry)}
	return Route{Eager: step, Captured: step}
}

// Route returns the route of a call. It races the call's shape first if the policy is [autotune.TuneNow].
func (r *Router) Route(call Call, site Site) Route {
	if r.settingsErr != nil {
		return r.PassOn(call, r.settingsErr.Error())
	}
	translated, err := call.translate(r.settings.tf32Override)
	if err != nil {
		return r.PassOn(call, err.Error())
	}
	e, err := r.engineAt(site)
	if err != nil {
		return r.PassOn(call, err.Error())
	}
	if r.settings.invariant {
		return r.routeWithPlan(e, call, translated.withUsualVectors(), site)
	}
	if cuBLASMayUseF16(call, translated.shape, e.gpu) {
		return r.PassOn(call, reasonF16)
	}
	if site.Capturing && e.breaksCaptures() {
		route := r.PassOn(call, reasonCapturing)
		route.Lifetime = waitForCapture
		return route
	}

	if route, isKnown := r.routeWithoutPlan(e, translated.shape, call.FastAccumulation, site); isKnown {
		return route
	}
	return r.routeWithPlan(e, call, translated, site)
}

// routeWithoutPlan returns the route of an eager call whose decision shows that it will be passed on. Making its plan
// would take a millisecond, or far longer if kernels had to load.
func (r *Router) routeWithoutPlan(e *engine, shape gemm.Shape, fastAccumulation bool, site Site) (_ Route, isKnown bool) {
	if site.Capturing || r.settings.mayRace() || e.target.Address == device.Host {
		return Route{}, false
	}
	if e.breaksCaptures() { // a capture could not make the plan later
		return Route{}, false
	}
	decision, entrant, exists := bridge.ResolverOf(e.Engine).Forecast(shape)
	if !exists {
		return Route{}, false
	}
	const leastWorkspace = 0
	eager, _ := weigh(decision, entrant, leastWorkspace, fastAccumulation)
	if eager.reason == "" {
		return Route{}, false
	}
	entry := withDecision(e.missOf(shape), decision.Shape != shape)
	return Route{Eager: r.stepOf(eager, entry), Captured: Step{Action: AskAgain}}, true
}

func (r *Router) routeWithPlan(e *engine, call Call, translated translation, site Site) Route {
	plan, err := e.dispatch(translated.shape, site)
	entry := e.missOf(translated.shape)
	switch {
	case errors.Is(err, autotune.ErrMiss) && r.settings.policy == autotune.Fail:
		r.warn(err)
		entry.Refused = true
		return r.routeOf(Refuse, entry)
	case errors.Is(err, autotune.ErrMiss):
		entry.Reason = reasonMiss
		return r.routeOf(PassOn, entry)
	case err != nil && r.settings.invariant:
		// The cause may be a lack of memory, which passes. The error's own text would make a new reason of every shape.
		route := r.PassOn(call, reasonNoPlan)
		route.Lifetime = waitForMemory
		r.warnOfNoPlan.Do(func() { r.warn(err) })
		return route
	case err != nil:
		return r.PassOn(call, err.Error())
	}

	route := Route{engine: e, plan: plan, call: translated}
	for i, layout := range operand.Layouts(translated.shape) {
		route.bytes[i] = layout.Bytes()
	}
	if isSettled(plan) {
		entry = withDecision(entry, plan.Source() == autotune.Borrowed)
	} else {
		route.Lifetime = r.lifetimeOfUnsettled(site)
	}
	eager, captured := e.verdicts(plan, call.FastAccumulation)
	route.Eager, route.Captured = r.stepOf(eager, entry), r.stepOf(captured, entry)
	if eager.reason != "" && captured.reason != "" {
		route.plan = nil // the engine may now forget it
	}
	// A race must know of the program's work on the GPU, and the engine does not see what the shim launches.
	if eager.reason == "" && !r.settings.mayRace() {
		route.Template = route.newTemplate()
	}
	return route
}

// withDecision changes the journal's entry for a miss to that for a shape with a decision, its own or a borrowed one.
func withDecision(entry journal.Entry, isBorrowed bool) journal.Entry {
	if isBorrowed {
		entry.Miss.Borrows = true
	} else {
		entry.Miss = journal.Miss{}
	}
	return entry
}

// isSettled reports whether a plan has a fresh and stored decision behind it.
func isSettled(plan *autotune.Plan) bool {
	return plan.Unsettled() == nil && plan.Source() != autotune.Untuned && plan.Source() != autotune.Stale
}

// lifetimeOfUnsettled returns how soon a better plan may be had than one that is not settled, or zero for never.
func (r *Router) lifetimeOfUnsettled(site Site) time.Duration {
	switch {
	case r.settings.policy == autotune.Background:
		return waitForWinner
	case r.settings.policy == autotune.TuneNow && site.Capturing:
		return waitForCapture
	}
	return 0
}

func (r *Router) stepOf(v verdict, entry journal.Entry) Step {
	entry.Reason, entry.SavedMicros = v.reason, v.savedMicros
	step := Step{Action: PassOn, Calls: r.counter(entry)}
	if v.reason == "" {
		step.Action = Serve
	}
	return step
}

// AtExit stops any race in the background before the process tears CUDA down, and writes what is left to the miss file.
// Under any other policy there is nothing to stop or write.
func (r *Router) AtExit() {
	if r.settings.policy != autotune.Background {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, e := range r.opened {
		if err := e.Close(); err != nil {
			r.warn(err)
		}
	}
}
