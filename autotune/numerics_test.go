package autotune

import (
	"errors"
	"fmt"
	"iter"
	"math"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/cuda"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	cublasltfamily "github.com/gemmtune/gemmtune/internal/candidates/cublaslt"
	"github.com/gemmtune/gemmtune/internal/candidates/family"
	"github.com/gemmtune/gemmtune/internal/candidates/registry"
	"github.com/gemmtune/gemmtune/internal/conformance"
	"github.com/gemmtune/gemmtune/internal/cublaslt"
	"github.com/gemmtune/gemmtune/internal/kernels"
	"github.com/gemmtune/gemmtune/internal/testkit"
)

// openAllTiers returns an engine with every kernel that the device can run.
func openAllTiers(t *testing.T, dev device.Device) *Engine {
	e, err := Open(Options{Device: dev.Info().Address, DB: InMemory, AllTiers: true})
	// The host has no tiers, an old GPU none either, and an old driver cannot compile the others.
	if errors.Is(err, device.ErrUnsupported) && (dev.Info().Address == device.Host || os.Getenv("GEMMTUNE_TEST_GPU") == "") {
		return open(t, dev, Options{})
	}
	ok(t, err)
	t.Cleanup(func() { ok(t, e.Close()) })
	return e
}

// openModernGPU skips a test on a GPU that has no native BF16 or TF32.
func openModernGPU(t *testing.T) *cuda.Device {
	gpu := testkit.OpenGPU(t)
	if c := gpu.Properties().Capability; !c.HasTensorCores(gemm.BF16) {
		t.Skipf("compute capability %v has no BF16 or TF32", c)
	}
	return gpu
}

// kernelsFor yields the kernel of each candidate that takes a shape, by its full name.
func kernelsFor(t *testing.T, e *Engine, shape gemm.Shape) iter.Seq2[string, candidates.Kernel] {
	return func(yield func(string, candidates.Kernel) bool) {
		for queue := slices.Collect(e.tuner.Catalog.Offers(shape.Canonical())); len(queue) > 0; queue = queue[1:] {
			entrant := queue[0]
			if entrant.Outcome == cache.Unsupported {
				continue
			}
			if entrant.Outcome != "" {
				t.Fatalf("%+v", entrant.Entrant)
			}
			kernel, err := e.tuner.Catalog.Build(shape.Canonical(), entrant.Entrant)
			if errors.Is(err, candidates.ErrUnsupported) && (slices.Contains(registry.Families(entrant.Entrant), "realign") || e.options.MaxWorkspace != 0) {
				continue // only building finds what the last piece, or the limit, rules out
			}
			ok(t, err)
			for _, c := range kernel.Overlapped {
				queue = append(queue, e.tuner.Catalog.NewOffer(entrant.Family, c))
			}
			more := yield(entrant.FullName(), kernel)
			ok(t, kernel.Release())
			if !more {
				return
			}
		}
	}
}

// everyCandidate runs each candidate on operands no more aligned than it asks, checks it against
// FP64, and returns the results by name.
func everyCandidate(t *testing.T, e *Engine, problem *testkit.Problem, alpha, beta float32) map[string]testkit.Result {
	t.Helper()
	stream := testkit.Stream(t, e.Device())
	results := map[string]testkit.Result{}
	alloc := func(bytes int) (device.Buffer, error) {
		if gpu, isGPU := e.Device().(*cuda.Device); isGPU {
			return testkit.Foreign{T: t, GPU: gpu}.Alloc(bytes), nil // a slice of a page would hide overruns from memcheck
		}
		return stream.Alloc(bytes)
	}
	for name, kernel := range kernelsFor(t, e, problem.Shape) {
		operands, err := problem.Place(stream, alloc, max(kernel.Alignment, 1), alpha, beta)
		ok(t, err)
		err = launch(kernel, stream, operands)
		if err == nil {
			results[name], err = problem.Verify(stream, operands)
		}
		if err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
	return results
}

// With beta zero, C starts as NaN, so this also shows that no candidate reads it then.
// shapesToRun returns the conformance shapes, or with -short a sample of them. The race detector makes the host's
// arithmetic ten times slower, and finds nothing new in one more shape.
func shapesToRun() (shapes []gemm.Shape) {
	for i, shape := range conformance.Shapes() {
		if !testing.Short() || i%11 == 0 {
			shapes = append(shapes, shape)
		}
	}
	return shapes
}

func TestEveryCandidateMatchesFP64AndRepeatsItsBits(t *testing.T) {
	testkit.EachDevice(t, func(t *testing.T, dev device.Device) {
		e := openAllTiers(t, dev)
		for _, shape := range shapesToRun() {
			t.Run(shape.String(), func(t *testing.T) {
				problem := testkit.NewProblem(shape)
				everyCandidate(t, e, problem, -1.5, betaFor(shape, 0.5))
				if !shape.Epilogue.Gated() {
					problem.ResidualApart = true
					everyCandidate(t, e, problem, 1, -2)
				}
				first := everyCandidate(t, e, problem, 1, 0)
				second := everyCandidate(t, e, problem, 1, 0)
				for name := range first {
					if !slices.Equal(first[name].Values, second[name].Values) {
						t.Errorf("%s gave different bits the second time", name)
					}
				}
			})
		}
	})
}

func TestTheConformanceShapesReachEveryKernel(t *testing.T) {
	gpu := openModernGPU(t)
	openCuBLASLt(t, gpu)
	e := openAllTiers(t, gpu)
	reached := map[string]bool{}
	for _, shape := range conformance.Shapes() {
		families := map[string]bool{}
		for entrant := range e.tuner.Catalog.Offers(shape.Canonical()) {
			if entrant.Outcome == "" {
				kernel, _, split := strings.Cut(entrant.Name, "_split")
				reached[fmt.Sprint(kernel, split)] = true
				families[entrant.Family] = true
			}
		}
		// cuBLASLt takes no grouped shape, no SiLU or SwiGLU, and only some FP8 shapes.
		needsLibrary := shape.K > 0 && family.Dense.Refusal(shape) == ""
		if !families["simt"] || needsLibrary && !families["cublaslt"] {
			t.Errorf("%v is offered only by %v", shape, families)
		}
	}
	for _, tier := range kernels.Tiers() {
		catalog, err := kernels.Catalog(tier)
		ok(t, err)
		for _, k := range catalog {
			runs := e.options.AllTiers && gpu.Properties().Capability.Runs(tier) && k.Resources.Fits(gpu.Properties().SharedBytes) &&
				(kernels.LibrariesLoad || !k.InLibrary())
			if runs && (!reached[fmt.Sprint(k.Name(), false)] || !reached[fmt.Sprint(k.Name(), k.Template.SplitsK)]) {
				t.Errorf("no shape reaches %s, whole and split", k.Name())
			}
		}
	}
}

func openCuBLASLt(t *testing.T, gpu *cuda.Device) *cublaslt.Handle {
	t.Helper()
	handle, err := cublaslt.Open(gpu, os.Getenv("GEMMTUNE_CUBLASLT"))
	if err != nil {
		testkit.Missing(t, err)
	}
	t.Cleanup(func() { ok(t, handle.Close()) })
	return handle
}

func TestLongSumsLoseOnlyTheFinalRounding(t *testing.T) {
	// Rounding the exact result to BF16 costs 1.7e-3. A second rounding would make that 2.3e-3.
	const limit = 1.9e-3
	testkit.EachDevice(t, func(t *testing.T, dev device.Device) {
		problem := testkit.NewProblem(gemm.Shape{M: 8, N: 256, K: 14336, Type: gemm.BF16, TransB: true})
		for name, result := range everyCandidate(t, openAllTiers(t, dev), problem, 1, 0) {
			t.Logf("%s: %.3g", name, result.Error)
			if result.Error > limit {
				t.Errorf("%s is off by %.3g", name, result.Error)
			}
		}
	})
}

func TestSixteenBitPartialSumsAreNeitherOfferedNorBuilt(t *testing.T) {
	gpu := openModernGPU(t)
	handle := openCuBLASLt(t, gpu)
	family := open(t, gpu, Options{}).families.Member("cublaslt")
	refused := 0
	const lossy = cublaslt.ReduceInPlace | cublaslt.ReduceOutputType
	for _, size := range [][3]int{{1, 4096, 14336}, {8, 256, 14336}, {16, 1023, 14336}, {64, 64, 14337}, {2048, 768, 50257}} {
		shape := gemm.Shape{M: size[0], N: size[1], K: size[2], Type: gemm.BF16, TransB: true}.Canonical()
		offers, err := family.Offer(shape)
		if err != nil || len(offers) == 0 {
			t.Fatalf("%v has %d offers: %v", shape, len(offers), err)
		}
		for _, offer := range offers {
			params := decodeParams(t, offer.Params)
			config, err := handle.Config(&params.Algo)
			if err != nil || offer.Declined == "" && config.Reduction&lossy != 0 {
				t.Errorf("%v: %s has the configuration %+v (%v)", shape, offer.Name, config, err)
			}
		}

		// The library does have such algorithms, and a database might name one.
		for _, params := range suggestions(t, handle, shape, lossy) {
			if params.Config.Reduction&lossy != 0 {
				_, err := family.Build(shape, params.candidate())
				testkit.Is(t, err, candidates.ErrUnsupported, "partial sums in 16 bits")
				refused++
			}
		}
	}
	if refused == 0 {
		t.Error("this cuBLASLt has no 16-bit reduction for these shapes, so the test shows nothing")
	}
}

func TestAnInexactFirstChoiceIsDeclinedAndBuildsOnlyToBeTimed(t *testing.T) {
	gpu := openWholeHopper(t)
	handle := openCuBLASLt(t, gpu)
	var provider family.Provider
	changeProvider(t, &cublasltfamily.Spec, func(p *family.Provider) error {
		provider = *p
		return nil
	})
	e := open(t, gpu, Options{OnMiss: Untimed})
	stream := testkit.Stream(t, e.Device())
	declined := 0
	for _, key := range []string{"20x1342x11114:f16:tn", "256x256x256:nt"} {
		shape, err := gemm.Parse(key)
		ok(t, err)
		shape = shape.Canonical()
		first := suggestions(t, handle, shape, cublaslt.AnyReduction)[0]
		kernel, err := provider.BuildFirstChoice(shape)
		if first.Config.Reduction&^cublaslt.ReduceComputeType == 0 {
			testkit.Is(t, err, candidates.ErrUnsupported)
			continue
		}
		ok(t, err)
		operands := testkit.NewProblem(shape).Upload(t, stream, 0, 1, 0)
		ok(t, errors.Join(launch(kernel, stream, operands), stream.Sync(), kernel.Release()))

		offers, err := provider.Offer(shape)
		ok(t, err)
		if last := offers[len(offers)-1]; decodeParams(t, last.Params) != first || !strings.Contains(last.Declined, "16 bits") {
			t.Errorf("%v: the last offer is %+v, and the first choice is %+v", shape, last, first)
		}
		declined++

		// The default may be of our own making, and has passed no check.
		plan := dispatch(t, e, shape)
		multiply(t, plan, 0, -0.75, 1)
		t.Logf("%v runs %s in place of %s", shape, plan.Winner(), offers[len(offers)-1].Name)
	}
	if declined == 0 {
		t.Error("no first choice has a 16-bit reduction, so the test shows nothing")
	}
}

func TestFP32IsNotSilentlyTF32(t *testing.T) {
	problem := testkit.NewProblem(gemm.Shape{M: 512, N: 512, K: 512, Type: gemm.F32, TransB: true})
	testkit.EachDevice(t, func(t *testing.T, dev device.Device) {
		for name, result := range everyCandidate(t, openAllTiers(t, dev), problem, 1, 0) {
			t.Logf("%s: %.3g", name, result.Error)
			if result.Error >= 1e-5 {
				t.Errorf("%s is off by %.3g", name, result.Error)
			}
		}
	})
}

func TestTheCheckRefusesTF32ForFP32(t *testing.T) {
	gpu := openModernGPU(t)
	openCuBLASLt(t, gpu)
	shape := gemm.Shape{M: 1024, N: 1024, K: 4096, Type: gemm.TF32}
	usesTF32 := candidate("tf32", correct(t, gpu, shape))
	shape.Type = gemm.F32
	plan := dispatch(t, open(t, gpu, Options{Families: []candidates.Family{usesTF32}}), shape)
	if e := entrant(t, plan.Decision(), "tf32"); e.Outcome != cache.Wrong {
		t.Errorf("got %+v", e)
	}
}

func TestEmptySums(t *testing.T) {
	testkit.EachDevice(t, func(t *testing.T, dev device.Device) {
		e := open(t, dev, Options{Effort: Quick})
		plain := gemm.Shape{M: 3, N: 5, Type: gemm.BF16}
		biased := plain
		biased.Epilogue = gemm.Bias
		for _, test := range []struct {
			name  string
			shape gemm.Shape
			beta  float32
			want  []float32
		}{
			{name: "beta 1 keeps C", shape: plain, beta: 1, want: testkit.NewProblem(plain).C},
			{name: "beta 0 clears C", shape: plain, beta: 0, want: make([]float32, 15)},
			{name: "a bias is copied", shape: biased, beta: 0, want: slices.Repeat(testkit.NewProblem(biased).Bias, 3)},
		} {
			if got := multiply(t, dispatch(t, e, test.shape), 0, 1, test.beta).Values; !slices.Equal(got, test.want) {
				t.Errorf("%s: got %v, want %v", test.name, got, test.want)
			}
		}
	})
}

func TestAnEmptyOutputTouchesNothing(t *testing.T) {
	testkit.EachDevice(t, func(t *testing.T, dev device.Device) {
		e := open(t, dev, Options{})
		stream := testkit.Stream(t, dev)
		for _, shape := range []gemm.Shape{{N: 4, K: 4, Type: gemm.F32}, {M: 4, K: 4, Type: gemm.F32}} {
			plan := dispatch(t, e, shape)
			c := testkit.Alloc(t, stream, 64)
			ok(t, stream.Fill(c, 7))
			ok(t, plan.Run(stream, device.Operands{C: c}))
			ok(t, plan.Run(stream, device.Operands{}))
			got := make([]byte, 64)
			ok(t, stream.Download(got, c))
			if !slices.Equal(got, slices.Repeat([]byte{7}, 64)) || plan.Source() != Untuned {
				t.Errorf("%v from %s left %v", shape, plan.Source(), got)
			}
		}
	})
}

func TestAlphaZeroDoesNotReadTheInputs(t *testing.T) {
	testkit.EachDevice(t, func(t *testing.T, dev device.Device) {
		plan := dispatch(t, open(t, dev, Options{}), small)
		stream := testkit.Stream(t, dev)
		problem := testkit.NewProblem(small)
		problem.A[0] = float32(math.NaN())
		problem.B[0] = float32(math.Inf(1))
		operands := problem.Upload(t, stream, 0, 0, 2)
		ok(t, plan.Run(stream, operands))
		_, err := problem.Verify(stream, operands)
		ok(t, err)
	})
}

// A family that raced for a shape which it claims not to support could change without making its decision stale.
func TestEveryFamilyThatOffersACandidateSupportsTheShape(t *testing.T) {
	testkit.EachDevice(t, func(t *testing.T, dev device.Device) {
		e := open(t, dev, Options{})
		for _, shape := range append(conformance.Shapes(), conformance.LargeShapes()...) {
			for offer := range e.tuner.Catalog.Offers(shape.Canonical()) {
				families := []string{offer.Family}
				if inner, wraps := registry.Inner(offer.Entrant); wraps {
					families = append(families, inner.Family)
				}
				for _, family := range families {
					if offer.Outcome == "" && !e.families.Supports(family, shape.Canonical()) {
						t.Errorf("%s is offered for %v, which %s does not support", offer.FullName(), shape, family)
					}
				}
			}
		}
	})
}
