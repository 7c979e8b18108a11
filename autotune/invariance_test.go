package autotune

import (
	"errors"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/cuda"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/element"
	"github.com/gemmtune/gemmtune/internal/host"
	"github.com/gemmtune/gemmtune/internal/testkit"
)

// deep has a K that is long enough for a race to compare orders, and an output that shows every bit of a sum.
var deep = gemm.Shape{M: 6, N: 24, K: 1024, Type: gemm.BF16, Out: gemm.F32, TransB: true}

func openInvariant(t testing.TB, dev device.Device, o Options) *Engine {
	o.BatchInvariant = true
	return open(t, dev, o)
}

func referenceBits(t *testing.T, dev device.Device, shape gemm.Shape, alpha, beta float32) []float32 {
	return multiply(t, dispatch(t, openInvariant(t, dev, Options{OnMiss: Untimed}), shape), 0, alpha, beta).Values
}

func TestCandidatesThatClaimTheReferenceOrderGiveTheSameBits(t *testing.T) {
	testkit.EachDevice(t, func(t *testing.T, dev device.Device) {
		e := openInvariant(t, dev, Options{})
		stream := testkit.Stream(t, dev)
		for _, shape := range shapesToRun() {
			shape = shape.Canonical()
			problem, keepsOrder := testkit.NewProblem(shape), e.tuner.Catalog.KeepsOrder(shape)

			var first []float32
			for offer := range e.tuner.Catalog.Offers(shape) {
				if offer.Outcome != "" || !keepsOrder(offer.Entrant) {
					continue
				}
				kernel, err := e.tuner.Catalog.Build(shape, offer.Entrant)
				if errors.Is(err, candidates.ErrUnsupported) {
					continue
				}
				ok(t, err)
				o := problem.Upload(t, stream, 0, -1.3, betaFor(shape, 0.7))
				ok(t, errors.Join(launch(kernel, stream, o), kernel.Release()))
				result, err := problem.Verify(stream, o)
				ok(t, err)
				if first == nil {
					first = result.Values
				} else if !slices.Equal(result.Values, first) {
					t.Errorf("%v: %s gives other bits than the default", shape, offer.FullName())
				}
			}
			if first == nil {
				t.Errorf("%v has no candidate with its reference order", shape)
			}
		}
	})
}

// inHalves returns a run of a shape in the layout nt that sums each half of K by itself, as split-K does.
func inHalves(t *testing.T, dev device.Device, shape gemm.Shape) runFunc {
	half := shape.Canonical()
	half.K /= 2
	run := dispatch(t, openInvariant(t, dev, Options{OnMiss: Untimed}), half).Run
	return func(s *device.Stream, o device.Operands) error {
		second := o.Scaled(o.Alpha(), 1)
		second.A, second.B = o.A.Slice(half.K*half.Type.Size(), o.A.Len()), o.B.Slice(half.K*half.Type.Size(), o.B.Len())
		return errors.Join(run(s, o), run(s, second))
	}
}

func TestOnlyACandidateThatGivesTheReferencesBitsRaces(t *testing.T) {
	testkit.EachDevice(t, func(t *testing.T, dev device.Device) {
		same := candidate("same", dispatch(t, openInvariant(t, dev, Options{OnMiss: Untimed}), deep).Run)
		families := []candidates.Family{same, candidate("halves", inHalves(t, dev, deep))}

		ordinary := dispatch(t, open(t, dev, Options{Effort: Quick, Families: families}), deep).Decision()
		if got := entrant(t, ordinary, "halves"); !got.Timed() {
			t.Fatalf("without batch invariance: %+v", got)
		}
		invariant := dispatch(t, openInvariant(t, dev, Options{Effort: Quick, Families: families}), deep).Decision()
		if got := entrant(t, invariant, "halves"); got.Outcome != cache.Unsupported || !strings.Contains(got.Reason, "bits") {
			t.Errorf("got %+v", got)
		}
		if got := entrant(t, invariant, "same"); !got.Timed() {
			t.Errorf("got %+v", got)
		}
	})
}

// needDotOutOfOrder skips a test that needs cpu/dot to add in another order than the reference.
func needDotOutOfOrder(t *testing.T) {
	if runtime.GOARCH != "amd64" {
		t.Skip("gonum's dot product is vectorized only on amd64")
	}
}

// A single 16-bit element is nearly always the same in any order, so only the cancelling operands can tell.
func TestARaceSeesAnotherOrderEvenInOneRoundedElement(t *testing.T) {
	needDotOutOfOrder(t)
	shape := gemm.Shape{M: 1, N: 1, K: 4096, Type: gemm.BF16, TransB: true}
	plan := dispatch(t, openInvariant(t, host.Open(), Options{Effort: Quick}), shape)
	ordinary := everyCandidate(t, open(t, host.Open(), Options{}), testkit.NewProblem(shape), 1, 0)
	if !slices.Equal(ordinary["cpu/dot"].Values, ordinary["cpu/axpy"].Values) {
		t.Fatal("ordinary operands already show the difference")
	}
	if got := entrant(t, plan.Decision(), "cpu/dot"); got.Outcome != cache.Unsupported {
		t.Errorf("got %+v", got)
	}
}

// Many kernels start their sums from the bias, which rounds otherwise than adding it last.
func TestARaceSeesWhenTheBiasIsAdded(t *testing.T) {
	shape := gemm.Shape{M: 1, N: 4, K: 1024, Type: gemm.BF16, TransB: true, Epilogue: gemm.Bias}
	withBias := func(name string, first bool) candidates.Family {
		return candidate(name, func(_ *device.Stream, o device.Operands) error {
			load := func(b device.Buffer, i int) float32 { return element.Load(gemm.BF16, b.Bytes(), i) }
			for col := range shape.N {
				sum, last := float32(0), load(o.Bias, col)
				if first && o.Alpha() == 1 {
					sum, last = last, 0
				}
				for k := range shape.K {
					sum += load(o.A, k) * load(o.B, col*shape.K+k)
				}
				sum *= o.Alpha()
				if o.Beta() != 0 {
					sum += o.Beta() * load(o.C, col)
				}
				element.Store(gemm.BF16, o.C.Bytes(), col, sum+last)
			}
			return nil
		})
	}
	e := openInvariant(t, host.Open(), Options{Effort: Quick, Families: []candidates.Family{withBias("first", true), withBias("last", false)}})
	d := dispatch(t, e, shape).Decision()
	if first, last := entrant(t, d, "first"), entrant(t, d, "last"); first.Outcome != cache.Unsupported || !last.Timed() {
		t.Errorf("got %+v and %+v", first, last)
	}
}

func TestACheckListsOnlyTheCandidatesThatHaveTheBits(t *testing.T) {
	needDotOutOfOrder(t)
	verdicts, err := openInvariant(t, host.Open(), Options{}).Check(t.Context(), deep)
	ok(t, err)
	if !slices.Contains(verdicts, Verdict{Candidate: "cpu/axpy"}) || slices.Contains(verdicts, Verdict{Candidate: "cpu/dot"}) {
		t.Errorf("got %v", verdicts)
	}
}

// The decision says that "dot" has the reference's bits, which it has not. So the bits show which kernel ran.
func TestAComparedWinnerRunsOnlyWhatItsRaceCompared(t *testing.T) {
	needDotOutOfOrder(t)
	dev := host.Open()
	invariant := func(d *cache.Decision) {
		d.Variant = "batch-invariant"
		d.Entrants[1].Default, d.Entrants[2].Default = true, false
	}
	otherReference := func(d *cache.Decision) { d.Variant = "batch-invariant" }
	stale := func(d *cache.Decision) { d.Method.Effort = "quick" }
	otherModel := func(d *cache.Decision) { d.Device += "0" }

	for name, test := range map[string]struct {
		decision    cache.Decision
		shape       gemm.Shape
		skew        int
		alpha, beta float32
		runsWinner  bool
	}{
		"its own shape":        {hostDecision(deep, invariant), deep, 0, 1, 0, true},
		"another alpha":        {hostDecision(deep, invariant), deep, 0, 3, 0, false},
		"a beta":               {hostDecision(deep, invariant), deep, 0, 1, 1, false},
		"a borrower":           {hostDecision(withM(deep, 8), invariant), withM(deep, 7), 0, 1, 0, false},
		"a stale decision":     {hostDecision(deep, invariant, stale), deep, 0, 1, 0, false},
		"an alias":             {hostDecision(deep, invariant, otherModel), deep, 0, 1, 0, false},
		"another reference":    {hostDecision(deep, otherReference), deep, 0, 1, 0, false},
		"less alignment":       {hostDecision(deep, invariant), deep, 16, 1, 0, false},
		"an ordinary decision": {hostDecision(deep), deep, 0, 1, 0, false},
	} {
		options := Options{OnMiss: Untimed, DB: database(t, test.decision)}
		if test.decision.Device != dev.Info().Model {
			options.Aliases = map[string]string{dev.Info().Model: test.decision.Device}
		}
		got := multiply(t, dispatch(t, openInvariant(t, dev, options), test.shape), test.skew, test.alpha, test.beta).Values
		if same := slices.Equal(got, referenceBits(t, dev, test.shape, test.alpha, test.beta)); same == test.runsWinner {
			t.Errorf("with %s, the bits are the reference's: %t", name, same)
		}
	}
}

func TestInvariantDecisionsAreStoredApart(t *testing.T) {
	db := tempDB(t)
	settled(t, open(t, host.Open(), Options{DB: db, Effort: Quick}), deep)
	t.Setenv("GEMMTUNE_BATCH_INVARIANT", "1")
	settled(t, open(t, host.Open(), Options{DB: db, Effort: Quick}), deep)

	var variants []string
	for _, d := range stored(t, db) {
		variants = append(variants, d.Variant)
	}
	if slices.Sort(variants); !slices.Equal(variants, []string{"", "batch-invariant"}) {
		t.Errorf("the variants are %q", variants)
	}
}

func TestExcludingTheReferenceIsAnErrorAndNeverOtherBits(t *testing.T) {
	for _, policy := range []Policy{TuneNow, Untimed} {
		_, err := openInvariant(t, host.Open(), Options{OnMiss: policy, Exclude: []string{"axpy"}}).Dispatch(deep)
		if !errors.Is(err, ErrNotInvariant) {
			t.Errorf("under %s: %v", policy, err)
		}
	}
}

func TestUnalignedOperandsAndGraphsGetTheSameBitsOrAnError(t *testing.T) {
	gpu := openModernGPU(t)
	e, stream := openInvariant(t, gpu, Options{Effort: Quick}), testkit.Stream(t, gpu)
	for key, mayRefuse := range map[string]bool{
		"40x264x1032:bf16:nt:epilogue=bias": false, "37x261x1029:f16:nt": false, "40x264x1032:bf16:nn": false,
		"37x261x1029:bf16:tn": false, "40x264x520:f32:nt": false, "40x264x1032:bf16:nt:epilogue=silu": false,
		"40x256x1024:bf16:nt:epilogue=swiglu": true, "40x264x1040:e4m3:nt": true, "40x264x1032:bf16:nt:groups=3": true,
	} {
		shape := parseShape(t, key)
		plan, problem, want := dispatch(t, e, shape), testkit.NewProblem(shape), referenceBits(t, gpu, shape, 1, 0)
		for _, skew := range []int{0, 2} {
			for _, run := range []runFunc{plan.Run, inGraph(gpu, plan.Run)} {
				o := problem.Upload(t, stream, skew, 1, 0)
				if err := run(stream, o); mayRefuse && skew != 0 && errors.Is(err, ErrNotInvariant) {
					_ = stream.Sync() // it has kept the error too
					continue
				} else if err != nil {
					t.Fatal(err)
				}
				result, err := problem.Verify(stream, o)
				ok(t, err)
				if !slices.Equal(result.Values, want) {
					t.Errorf("%s, %d bytes off: the bits differ", key, skew)
				}
			}
		}
	}
}

// inGraph returns a run that captures another, and replays it once.
func inGraph(gpu *cuda.Device, run runFunc) runFunc {
	return func(s *device.Stream, o device.Operands) error {
		graph, err := gpu.Capture(s, func() error { return run(s, o) })
		if err != nil {
			return err
		}
		return errors.Join(graph.Launch(s), s.Sync(), graph.Close())
	}
}

func TestARowOfAGroupHasTheSameBitsWhateverTheRouting(t *testing.T) {
	testkit.EachDevice(t, func(t *testing.T, dev device.Device) {
		e, stream := openInvariant(t, dev, Options{Effort: Quick}), testkit.Stream(t, dev)
		whole := testkit.NewProblem(parseShape(t, "150x16x512:bf16:nt:out=f32:groups=3"))
		var want []float32
		for _, ends := range [][]int32{{0, 150, 150}, {1, 140, 150}, {133, 135, 136}, {2, 3, 9}} {
			// The shape has only as many rows as the groups do, and so its own kernel.
			problem := *whole
			problem.Shape, problem.Ends = withM(whole.Shape, int(ends[2])), ends
			problem.A, problem.C = whole.A[:problem.Shape.A().Span()], whole.C[:problem.Shape.C().Span()]
			problem.Multiply()

			o := problem.Upload(t, stream, 0, 1, 0)
			ok(t, dispatch(t, e, problem.Shape).Run(stream, o))
			result, err := problem.Verify(stream, o)
			ok(t, err)
			if want == nil {
				want = result.Values
			}
			if from, to := int(ends[0])*whole.Shape.N, int(ends[1])*whole.Shape.N; !slices.Equal(result.Values[from:to], want[from:to]) {
				t.Errorf("with the ends %v, the middle group's bits differ", ends)
			}
		}
	})
}
