//go:build linux

package shim

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	lt "github.com/gemmtune/gemmtune/internal/cublaslt"
	"github.com/gemmtune/gemmtune/internal/journal"
	"github.com/gemmtune/gemmtune/internal/testkit"
)

// onGPU returns a sandbox on the GPU, and a build of a test program that is linked with the real cuBLAS.
func onGPU(t testing.TB, program string) (*sandbox, string) {
	handle, err := lt.Open(testkit.OpenGPU(t), "")
	if err != nil {
		testkit.Missing(t, err)
	}
	defer func() { ok(t, handle.Close()) }()
	major, _, _ := strings.Cut(handle.Version().String(), ".")

	// The library may have been loaded by its bare name, so only the process's memory map has its folder.
	mapped, err := os.ReadFile("/proc/self/maps")
	ok(t, err)
	folder := filepath.Dir(string(regexp.MustCompile(`/.*/libcublasLt\.so`).Find(mapped)))

	b := newSandbox(t).with("GEMMTUNE_DEVICE=")
	b.device = testkit.GPU
	ok(t, compile(program+".c", program+"_gpu", linkWith(folder, major)...))
	return b, built(program + "_gpu")
}

// numbersIn parses lines that each have a name and a number.
func numbersIn(t testing.TB, text string) map[string]float64 {
	numbers := map[string]float64{}
	for line := range strings.Lines(text) {
		name, digits, _ := strings.Cut(strings.TrimSpace(line), " ")
		number, err := strconv.ParseFloat(digits, 64)
		ok(t, err)
		numbers[name] = number
	}
	if len(numbers) == 0 {
		t.Fatal("the program printed nothing")
	}
	return numbers
}

func TestRandomCallsMatchFP64AsCloselyAsCuBLASDoes(t *testing.T) {
	t.Run("host", func(t *testing.T) { checkRandomCalls(t, newSandbox(t), built("random_calls"), "host") })
	for _, mode := range []string{"gpu", "graph"} {
		t.Run(mode, func(t *testing.T) {
			b, program := onGPU(t, "random_calls")
			checkRandomCalls(t, b, program, mode)
		})
	}
}

// checkRandomCalls runs a program that checks each of its own results, and compares the sizes of its errors.
func checkRandomCalls(t *testing.T, b *sandbox, program, mode string) {
	const calls = 2000
	args := []string{mode, strconv.Itoa(calls)}
	stock := b.run(program, args...)
	passed := b.exec(append([]string{program}, args...)...)
	if passed.stdout != stock.stdout || passed.summary.PassedOn != calls {
		t.Errorf("with no decisions, the errors are\n%s%s\nand with cuBLAS alone\n%s", passed.stdout, passed.stderr, stock.stdout)
	}

	b.decideAll(program, args...)
	served := b.exec(append([]string{program}, args...)...)
	t.Logf("cuBLAS alone:\n%sserved:\n%s%s", stock.stdout, served.stdout, served.stderr)
	if s := served.summary; s.Served < calls*2/3 || s.Served+s.PassedOn != calls {
		t.Errorf("%d calls were served and %d passed on", s.Served, s.PassedOn)
	}
	// About 170 calls add a C that is not D, and only one in eight of those has a layout of its own.
	otherLayout := slices.IndexFunc(served.summary.Reasons, func(r journal.ReasonCount) bool {
		return strings.Contains(r.Reason, "C differs from D")
	})
	if otherLayout < 0 || served.summary.Reasons[otherLayout].Calls > calls/50 {
		t.Errorf("want a few calls passed on for the layout of C:\n%s", served.stderr)
	}
	if mode == "host" && len(served.reached) != served.summary.PassedOn {
		t.Errorf("%d calls reached the real library", len(served.reached))
	}

	// Another order of summation changes the error a little. A lower precision would multiply it.
	const allowedRatio = 1.5
	stockErrors := numbersIn(t, stock.stdout)
	for precision, rms := range numbersIn(t, served.stdout) {
		if within := rms <= allowedRatio*stockErrors[precision]; !within {
			t.Errorf("in %s the error is %g, and that of cuBLAS %g", precision, rms, stockErrors[precision])
		}
	}
}

// BenchmarkPassingOn reports how many nanoseconds the shim adds to a call that it passes on.
func BenchmarkPassingOn(bench *testing.B) {
	measure := func(bench *testing.B, b *sandbox, program string) {
		for bench.Loop() {
			stock := numbersIn(bench, b.run("env", "-u", "STANDIN_LOG", program).stdout)
			for function, ns := range numbersIn(bench, b.exec("env", "-u", "STANDIN_LOG", program).stdout) {
				bench.ReportMetric(ns-stock[function], "extra-ns/"+function)
			}
		}
	}
	bench.Run("stand-in", func(bench *testing.B) { measure(bench, newSandbox(bench), built("host_cost")) })
	bench.Run("gpu", func(bench *testing.B) {
		b, program := onGPU(bench, "host_cost")
		measure(bench, b, program)
	})
}
