package autotune

import (
	"errors"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/host"
	"github.com/gemmtune/gemmtune/internal/testkit"
)

// The weights are two rows of the gate and then two of the up projection.
func TestSwiGLUMultipliesTheFirstHalfOfBByTheSecond(t *testing.T) {
	testkit.EachDevice(t, func(t *testing.T, dev device.Device) {
		problem := testkit.NewProblem(parseShape(t, "1x4x1:f32:nt:epilogue=bias_swiglu"))
		problem.A, problem.B, problem.Bias = []float32{2}, []float32{0.5, -1, 3, 5}, []float32{0, 1, 1, 0}
		problem.Multiply()
		want := []float64{7 / (1 + math.Exp(-1)), -10 / (1 + math.E)}
		for name, result := range everyCandidate(t, open(t, dev, Options{}), problem, 1, 0) {
			if !slices.EqualFunc(result.Values, want, func(x float32, y float64) bool { return math.Abs(float64(x)-y) < 1e-5 }) {
				t.Errorf("%s gives %v, want %v", name, result.Values, want)
			}
		}
	})
}

func TestFusedKernelsRaceAgainstUnfusedOnes(t *testing.T) {
	testkit.EachDevice(t, func(t *testing.T, dev device.Device) {
		e := open(t, dev, Options{Effort: Quick})
		for _, key := range []string{
			"16x128x64:bf16:nt:epilogue=swiglu", "16x64x64:f16:nn:epilogue=bias_silu", "40x64x32:bf16:nt:groups=3:epilogue=bias_swiglu",
		} {
			plan := dispatch(t, e, parseShape(t, key))
			for _, unfused := range []bool{false, true} {
				raced := func(e cache.Entrant) bool { return e.Timed() && (e.Family == "unfused") == unfused }
				if !slices.ContainsFunc(plan.Decision().Entrants, raced) {
					t.Errorf("%s: no candidate was timed for which unfused is %t", key, unfused)
				}
			}
			multiply(t, plan, 0, 1, 0)
			multiply(t, plan, 2, -0.5, 0)
			multiply(t, plan, 0, 0, 0)
		}
	})
}

func TestSwiGLURunsWithNoWorkspace(t *testing.T) {
	testkit.EachDevice(t, func(t *testing.T, dev device.Device) {
		e := open(t, dev, Options{OnMiss: Untimed, MaxWorkspace: NoWorkspace})
		multiply(t, dispatch(t, e, parseShape(t, "9x26x11:bf16:tn:epilogue=swiglu")), 0, 1, 0)
	})
}

// runWithResidual runs a plan with a residual apart from C, and checks the result and that the residual is unchanged.
func runWithResidual(t *testing.T, plan *Plan, skew int, alpha, beta float32) {
	t.Helper()
	stream := testkit.Stream(t, plan.inner.Device())
	problem := testkit.NewProblem(plan.Shape())
	problem.ResidualApart = true
	o := problem.Upload(t, stream, skew, alpha, beta)
	ok(t, plan.Run(stream, o))
	_, err := problem.Verify(stream, o)
	ok(t, err)

	residual, err := device.DownloadFloats(stream, plan.Shape().C().Type, o.Residual)
	ok(t, err)
	if !slices.Equal(residual, problem.C) {
		t.Errorf("%v: the residual has changed", plan.Shape())
	}
}

func TestAResidualIsAddedOnEveryRoute(t *testing.T) {
	testkit.EachDevice(t, func(t *testing.T, dev device.Device) {
		e := open(t, dev, Options{OnMiss: Untimed})
		for _, key := range []string{"24x40x56:bf16:nt:ldc=48:batch=2:epilogue=bias_gelu", "30x48x32:e4m3:nt:groups=4:epilogue=silu"} {
			plan := dispatch(t, e, parseShape(t, key))
			runWithResidual(t, plan, 0, 1, 1)
			runWithResidual(t, plan, 2, 2, -0.5)
			runWithResidual(t, plan, 0, 0, 1)
		}
	})
}

func TestAResidualMayBeCItself(t *testing.T) {
	testkit.EachDevice(t, func(t *testing.T, dev device.Device) {
		stream, problem := testkit.Stream(t, dev), testkit.NewProblem(small)
		o := problem.Upload(t, stream, 0, 1, 1)
		o.Residual = o.C
		ok(t, dispatch(t, open(t, dev, Options{OnMiss: Untimed}), small).Run(stream, o))
		_, err := problem.Verify(stream, o)
		ok(t, err)
	})
}

func TestAResidualIsNotReadIfBetaIsZero(t *testing.T) {
	testkit.EachDevice(t, func(t *testing.T, dev device.Device) {
		stream, problem := testkit.Stream(t, dev), testkit.NewProblem(small)
		o := problem.Upload(t, stream, 0, 1, 0)
		o.Residual = testkit.Alloc(t, stream, o.C.Len())
		ok(t, stream.Fill(o.Residual, 0xff))
		ok(t, dispatch(t, open(t, dev, Options{OnMiss: Untimed}), small).Run(stream, o))
		_, err := problem.Verify(stream, o)
		ok(t, err)
	})
}

func TestABadResidualOrBetaIsRefusedWithItsCause(t *testing.T) {
	dev := host.Open()
	e, stream := open(t, dev, Options{OnMiss: Untimed}), testkit.Stream(t, dev)
	gated := small
	gated.Epilogue = gemm.SwiGLU
	spare := testkit.Alloc(t, stream, 2*small.C().Bytes())

	for cause, test := range map[string]struct {
		shape  gemm.Shape
		change func(o *device.Operands)
	}{
		"C overlaps Residual": {small, func(o *device.Operands) { o.C, o.Residual = spare, spare.Slice(16, spare.Len()) }},
		"Residual has 10":     {small, func(o *device.Operands) { o.Residual = spare.Slice(0, 10) }},
		"until Scaled":        {small, func(o *device.Operands) { *o = device.Operands{A: o.A, B: o.B, C: o.C, Residual: spare} }},
		"Residual is given":   {gated, func(o *device.Operands) { o.Residual = spare }},
		"beta is 2":           {gated, func(o *device.Operands) { *o = o.Scaled(1, 2) }},
	} {
		o := testkit.NewProblem(test.shape).Upload(t, stream, 0, 1, 0)
		test.change(&o)
		err := dispatch(t, e, test.shape).Run(stream, o)
		stream.Forget(err)
		if !errors.Is(err, device.ErrInvalidOperand) || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want an invalid operand that says %q", err, cause)
		}
	}
}

func TestACallersKernelGetsAResidualOnlyIfItSaysSo(t *testing.T) {
	testkit.EachDevice(t, func(t *testing.T, dev device.Device) {
		run := correct(t, dev, small)
		for _, takes := range []bool{false, true} {
			sawResidual := false
			own := candidates.Single("own", "1", func(gemm.Shape) (candidates.Kernel, error) {
				launch := func(s *device.Stream, o device.Operands, _ device.Buffer) error {
					sawResidual = o.Residual.Len() != 0
					return run(s, o)
				}
				return candidates.Kernel{Launch: launch, TakesResidual: takes}, nil
			})
			e := open(t, dev, Options{Effort: Quick, Families: []candidates.Family{own}, Exclude: []string{"[^o]*/*"}})
			runWithResidual(t, dispatch(t, e, small), 0, 1, 0.5)
			if sawResidual != takes {
				t.Errorf("TakesResidual is %t, and the kernel was given one: %t", takes, sawResidual)
			}
		}
	})
}

func TestARaceCatchesAKernelThatIgnoresTheResidualItClaims(t *testing.T) {
	testkit.EachDevice(t, func(t *testing.T, dev device.Device) {
		run := correct(t, dev, small)
		own := candidates.Single("own", "1", func(gemm.Shape) (candidates.Kernel, error) {
			launch := func(s *device.Stream, o device.Operands, _ device.Buffer) error {
				o.Residual = device.Buffer{}
				return run(s, o)
			}
			return candidates.Kernel{Launch: launch, TakesResidual: true}, nil
		})
		plan := dispatch(t, open(t, dev, Options{Effort: Quick, Families: []candidates.Family{own}}), small)
		if got := entrant(t, plan.Decision(), "own"); got.Outcome != cache.Wrong {
			t.Errorf("got %+v", got)
		}
	})
}

func TestACallersFamilyIsNotAskedAboutTheNewEpilogues(t *testing.T) {
	asked := false
	e := open(t, host.Open(), Options{Effort: Quick, Families: []candidates.Family{observer(func(gemm.Shape) { asked = true })}})
	dispatch(t, e, parseShape(t, "4x8x8:epilogue=silu"))
	dispatch(t, e, parseShape(t, "4x8x8:epilogue=bias_swiglu"))
	if asked {
		t.Error("a family that names no kind was given SiLU or SwiGLU")
	}
}
