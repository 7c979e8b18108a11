//go:build linux

package shim

import (
	"slices"
	"strings"
	"testing"

	"github.com/gemmtune/gemmtune/internal/journal"
)

const notInvariant = "NOT BATCH-INVARIANT"

func TestARowHasTheSameBitsInEveryBatchAndRun(t *testing.T) {
	t.Run("host", func(t *testing.T) { checkRows(t, newSandbox(t), built("rows"), "host") })
	t.Run("gpu", func(t *testing.T) {
		b, program := onGPU(t, "rows")
		checkRows(t, b, program, "gpu", "graph")
	})
}

// checkRows runs rows.c in each mode, before and after some of its shapes are tuned.
func checkRows(t *testing.T, b *sandbox, program string, modes ...string) {
	const layers, calls = 4, 51
	rows := map[string]bool{}
	run := func(budget, mode string) outcome {
		o := b.exec("--batch-invariant", "--effort=quick", "--budget="+budget, program, mode)
		o.wantCounts(t, calls, nil)
		o.wantReached(t)
		for line := range strings.Lines(o.stdout) {
			rows[line] = true
		}
		if len(rows) != layers || strings.Contains(o.stderr, notInvariant) {
			t.Fatalf("in the mode %s, the layers have given %d different rows:\n%s%s", mode, len(rows), o.stdout, o.stderr)
		}
		return o
	}

	for _, mode := range modes[1:] {
		run("0", mode)
	}
	wantText(t, run("8s", modes[0]).stderr, "tuning ")
	stored := b.run(b.tune(), "list", "--json").stdout
	if stored == "" || strings.Count(stored, `"variant":"batch-invariant"`) != strings.Count(stored, "\n") {
		t.Errorf("want only batch-invariant decisions, got:\n%s", stored)
	}
	for _, mode := range modes {
		run("0", mode)
	}
}

func TestInvarianceServesFromTheFirstCallUnlessThePolicyIsFail(t *testing.T) {
	for _, policy := range []string{"untimed", "background", "tune"} {
		newSandbox(t).exec("--batch-invariant", "--effort=quick", "--on-miss="+policy, built("scenarios"), "ones").wantCounts(t, 1, nil)
	}
	o := newSandbox(t).exec("--batch-invariant", "--on-miss=fail", built("scenarios"), "refused")
	wantText(t, o.stderr, "1 refused")
}

func TestMissesAreTunedInTheVariantThatTheProgramUsed(t *testing.T) {
	for setting, wantInvariant := range map[string]bool{"GEMMTUNE_BATCH_INVARIANT=1": true, "GEMMTUNE_BATCH_INVARIANT=0": false} {
		b := newSandbox(t)
		flag := "--batch-invariant"
		if wantInvariant {
			flag += "=false"
		}
		stored := ""
		for tries := 0; stored == "" && tries < 20; tries++ { // on a busy machine a race may be too noisy to store
			b.exec(flag, "--effort=quick", "--budget=1m", "env", setting, built("scenarios"), "ones")
			stored = b.try(b.tune(), "list", "--json").stdout
		}
		if stored == "" || strings.Contains(stored, "batch-invariant") != wantInvariant {
			t.Errorf("with %s, the decisions are %q", setting, stored)
		}
	}
}

func TestEachCallThatLosesInvarianceIsInTheSummary(t *testing.T) {
	o := newSandbox(t).exec("--batch-invariant", built("scenarios"), "ones", "unsupported", "odd_residuals")
	wantText(t, o.stderr, "tune exec: "+notInvariant+": the results of the calls that were passed on may depend on the batch")
	wantText(t, o.stderr, "2 calls of 5x7x9:f32:nn")

	listed := 0
	for _, n := range o.summary.NotInvariant {
		listed += n.Calls
	}
	if o.summary.Served != 1 || listed != 12 || o.summary.PassedOn != listed {
		t.Errorf("the summary is %+v", o.summary)
	}
	for reason, shape := range map[string]string{
		"FP64": "1x1x1", "math mode": "5x7x9", "GPU's memory": "5x7x9:f32:nn", "attribute 15": "5x7x9:bf16:nn:epilogue=bias",
	} {
		matches := func(n journal.ShapeCount) bool { return strings.Contains(n.Reason, reason) && n.Shape == shape }
		if !slices.ContainsFunc(o.summary.NotInvariant, matches) {
			t.Errorf("no call of %s has the reason %q in %+v", shape, reason, o.summary.NotInvariant)
		}
	}
}

func TestWithoutTuneExecEachReasonToLoseInvarianceGetsOneWarning(t *testing.T) {
	b := newSandbox(t)
	b = b.with("LD_PRELOAD="+b.shim(), "GEMMTUNE_BATCH_INVARIANT=1")
	for scenarios, warnings := range map[string]int{
		"ones residual":               0,
		"odd_residuals odd_residuals": 2,
		"unsupported unsupported":     9,
		"ones fork_and_multiply":      1,
	} {
		o := b.run(built("scenarios"), strings.Fields(scenarios)...)
		if strings.Count(o.stderr, notInvariant) != warnings || strings.Count(o.stderr, "\n") != warnings {
			t.Errorf("%s printed %q, want %d warnings", scenarios, o.stderr, warnings)
		}
	}
}

func TestABadSettingNeverTurnsInvarianceOffSilently(t *testing.T) {
	b := newSandbox(t).with("GEMMTUNE_BATCH_INVARIANT=1")
	for _, setting := range []string{"GEMMTUNE_BATCH_INVARIANT=maybe", "GEMMTUNE_ON_MISS=maybe", "GEMMTUNE_FROZEN=maybe"} {
		o := b.with("LD_PRELOAD="+b.shim(), setting).run(built("scenarios"), "ones", "misaligned_bias")
		if strings.Count(o.stderr, notInvariant) != 1 || strings.Count(o.stderr, `"maybe"`) != 1 {
			t.Errorf("with %s, the library printed %q", setting, o.stderr)
		}
	}

	o := b.with("GEMMTUNE_BATCH_INVARIANT=yes").try(b.tune(), "exec", "touch", "started")
	wantText(t, o.stderr, "neither 0 nor 1")
	if b.take("started") != nil || o.state.ExitCode() != 2 {
		t.Errorf("tune ended with %v", o.state)
	}
}
