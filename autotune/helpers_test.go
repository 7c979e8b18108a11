package autotune

import (
	"cmp"
	"path/filepath"
	"testing"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/candidates/family"
	"github.com/gemmtune/gemmtune/internal/host"
	"github.com/gemmtune/gemmtune/internal/store"
	"github.com/gemmtune/gemmtune/internal/testkit"
)

var (
	ok    = testkit.OK
	small = gemm.Shape{M: 16, N: 64, K: 128, Type: gemm.BF16, TransB: true}
)

// slowerKernelWarning is what a plan logs the first time that its winner cannot take the operands.
const slowerKernelWarning = "a slower kernel runs"

func tempDB(t *testing.T) string { return filepath.Join(t.TempDir(), "test.db") }

// open returns an engine on the device, for the length of the test.
func open(t testing.TB, dev device.Device, o Options) *Engine {
	t.Helper()
	o.Device = dev.Info().Address
	o.DB = cmp.Or(o.DB, InMemory)
	o.NoShipped = true
	e, err := Open(o)
	ok(t, err)
	t.Cleanup(func() { ok(t, e.Close()) })
	return e
}

func dispatch(t testing.TB, e *Engine, shape gemm.Shape) *Plan {
	t.Helper()
	plan, err := e.Dispatch(shape)
	ok(t, err)
	return plan
}

// stored returns what a new process would find in a database.
func stored(t *testing.T, db string) []cache.Decision {
	t.Helper()
	c, err := store.Open(db)
	ok(t, err)
	all, err := c.All()
	ok(t, err)
	return all
}

// entrant returns the record of a candidate in a decision, by its full name.
func entrant(t *testing.T, d cache.Decision, name string) cache.Entrant {
	t.Helper()
	for _, e := range d.Entrants {
		if e.FullName() == name {
			return e
		}
	}
	t.Fatalf("%s is not among %+v", name, d.Entrants)
	return cache.Entrant{}
}

// multiply runs a plan on fresh data, and checks the result against FP64. Each operand starts skew bytes past an
// aligned address.
func multiply(t *testing.T, plan *Plan, skew int, alpha, beta float32) testkit.Result {
	t.Helper()
	stream := testkit.Stream(t, plan.inner.Device())
	problem := testkit.NewProblem(plan.Shape())
	operands := problem.Upload(t, stream, skew, alpha, beta)
	ok(t, plan.Run(stream, operands))
	result, err := problem.Verify(stream, operands)
	ok(t, err)
	return result
}

// betaFor returns beta, or zero for a shape that takes none.
func betaFor(shape gemm.Shape, beta float32) float32 {
	if shape.Epilogue.Gated() {
		return 0
	}
	return beta
}

// runFunc has the signature of [Plan.Run].
type runFunc = func(*device.Stream, device.Operands) error

// correct returns a function that computes a shape correctly, from which a test can build a caller's candidates.
func correct(t testing.TB, dev device.Device, shape gemm.Shape) runFunc {
	return dispatch(t, open(t, dev, Options{Effort: Quick}), shape).Run
}

// candidate returns a caller's candidate that does each step in turn.
func candidate(name string, steps ...runFunc) candidates.Family {
	return candidates.Single(name, "1", func(gemm.Shape) (candidates.Kernel, error) {
		return candidates.Kernel{Launch: func(s *device.Stream, o device.Operands, _ device.Buffer) error {
			for _, step := range steps {
				if err := step(s, o); err != nil {
					return err
				}
			}
			return nil
		}}, nil
	})
}

// observer returns a family that supports no shape, and calls f whenever its kernel is built. That happens once in
// every race, and also when an engine finds a stored decision in which the family did not race.
func observer(f func(gemm.Shape)) candidates.Family {
	return candidates.Single("observer", "1", func(s gemm.Shape) (candidates.Kernel, error) {
		f(s)
		return candidates.Kernel{}, candidates.ErrUnsupported
	})
}

func withM(s gemm.Shape, m int) gemm.Shape {
	s.M = m
	return s
}

// settled returns a plan from the shape's own stored decision. It races again if a busy machine disturbs the race.
func settled(t *testing.T, e *Engine, shape gemm.Shape) *Plan {
	t.Helper()
	for range 20 {
		if plan := prepare(t, e, shape); plan.Unsettled() == nil {
			return plan
		}
	}
	t.Fatalf("%v cannot be decided", shape)
	return nil
}

// hostDecision returns a decision in which "dot" won by a wide margin, "axpy" came second, and the default came last.
// It applies the changes to that decision first.
func hostDecision(shape gemm.Shape, changes ...func(*cache.Decision)) cache.Decision {
	d := cache.Decision{
		Key:      cache.Key{Device: host.Open().Info().Model, Shape: shape.Canonical()},
		Families: map[string]string{"cpu": "1"},
		Method:   cache.Method{Effort: "normal"},
		Entrants: []cache.Entrant{
			{Family: "cpu", Name: "dot", Outcome: cache.Finalist, Micros: 1, Samples: 15},
			{Family: "cpu", Name: "axpy", Outcome: cache.Finalist, Micros: 2, Samples: 15},
			{Family: "cpu", Name: "gonum", Outcome: cache.Finalist, Micros: 10, Samples: 15, Default: true},
		},
	}
	for _, change := range changes {
		change(&d)
	}
	return d
}

// database returns a new file that holds some decisions.
func database(t *testing.T, decisions ...cache.Decision) string {
	c, err := store.Open(tempDB(t))
	ok(t, err)
	for _, d := range decisions {
		ok(t, c.Put(t.Context(), d))
	}
	return c.Path()
}

// launch enqueues a kernel with the stream's workspace.
func launch(kernel candidates.Kernel, stream *device.Stream, o device.Operands) error {
	return stream.WithWorkspace(kernel.Workspace, func(workspace device.Buffer) error {
		return kernel.Launch(stream, o, workspace)
	})
}

// blockRaces keeps every race on an engine's device waiting, until the returned function is called.
func blockRaces(t *testing.T, e *Engine) (unblock func()) {
	blocked, unblocked := make(chan struct{}), make(chan struct{})
	go func() {
		_ = e.tuner.BetweenRaces(t.Context(), func() error {
			close(blocked)
			<-unblocked
			return nil
		})
	}()
	<-blocked
	return func() { close(unblocked) }
}

// changeProvider changes what a built-in family gives to the engines that a test opens.
func changeProvider(t *testing.T, spec *family.Spec, change func(*family.Provider) error) {
	realOpen := spec.Open
	t.Cleanup(func() { spec.Open = realOpen })
	spec.Open = func(config family.Config) (family.Provider, error) {
		provider, err := realOpen(config)
		if err == nil {
			err = change(&provider)
		}
		return provider, err
	}
}
