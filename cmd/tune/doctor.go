package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gemmtune/gemmtune/autotune"
	"github.com/gemmtune/gemmtune/cuda"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/candidates/cutlass"
	"github.com/gemmtune/gemmtune/internal/cublaslt"
	"github.com/gemmtune/gemmtune/internal/kernels"
)

// A finding's status. Tuning goes on without what is missing, but not with what is broken.
const (
	ok      = "ok"
	missing = "missing"
	broken  = "broken"
)

// finding is a row of doctor.
type finding struct {
	Subject string `json:"subject"`
	Status  string `json:"status"`
	Detail  string `json:"detail"`
	Advice  string `json:"advice,omitempty"`
}

func doctorCommand(c console) *cobra.Command {
	var options autotune.Options
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "doctor",
		Short:   "Say what this machine has, and what to do about what it lacks",
		Example: "  tune doctor --json",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			findings := []finding{{"platform", ok, fmt.Sprintf("%s/%s, %s", runtime.GOOS, runtime.GOARCH, runtime.Version()), ""}}
			findings = append(findings, examineDriver(cmd.Context(), cmp.Or(options.CuBLASLt, os.Getenv("GEMMTUNE_CUBLASLT")))...)
			return printFindings(c, append(findings, examineDatabases(options)...), asJSON)
		},
	}
	layerFlags(cmd, &options)
	cublasltFlag(cmd, &options.CuBLASLt)
	jsonFlag(cmd, &asJSON)
	return cmd
}

func printFindings(c console, findings []finding, asJSON bool) (err error) {
	var rows [][]string
	for _, f := range findings {
		if rows = append(rows, []string{f.Subject, f.Status, f.Detail}); f.Advice != "" {
			rows = append(rows, []string{"", "", f.Advice})
		}
		if f.Status == broken {
			err = errors.Join(err, fmt.Errorf("%s is broken", f.Subject))
		}
	}
	if asJSON {
		return errors.Join(err, printJSON(c.out, findings...))
	}
	return errors.Join(err, printTable(c.out, rows))
}

func examineDriver(ctx context.Context, place string) []finding {
	major, minor, err := cuda.DriverVersion()
	gpus, countErr := cuda.Count()
	switch err = cmp.Or(err, countErr); {
	case errors.Is(err, cuda.ErrNoDriver):
		advice := "Install NVIDIA's driver, or start the container with --gpus all. Until then, tune uses the host device."
		return []finding{{"driver", missing, err.Error(), advice}, trial(ctx, autotune.Options{Device: device.Host})}
	case err != nil:
		return []finding{{"driver", broken, err.Error(), "See that nvidia-smi works, and that CUDA_VISIBLE_DEVICES hides no GPU."}}
	}
	findings := []finding{{"driver", ok, fmt.Sprintf("CUDA %d.%d, %s", major, minor, count(gpus, "GPU")), ""}}
	for ordinal := range gpus {
		findings = append(findings, examineGPU(ctx, ordinal, place)...)
	}
	return findings
}

func examineGPU(ctx context.Context, ordinal int, place string) []finding {
	address := fmt.Sprintf("cuda:%d", ordinal)
	gpu, err := cuda.Open(ordinal)
	if err != nil {
		return []finding{{address, broken, err.Error(), "See whether another process has the GPU in exclusive mode, or has filled its memory."}}
	}
	defer gpu.Close()
	p := gpu.Properties()
	detail := fmt.Sprintf("%s, compute capability %v, %d multiprocessors, %d MiB of L2", p.Name, p.Capability, p.Multiprocessors, p.L2Bytes>>20)
	library := examineCuBLASLt(gpu, place)
	if library.Status != ok {
		place = autotune.Off
	}
	return []finding{{address, ok, detail, ""}, library, examineCUTLASS(gpu), trial(ctx, autotune.Options{Device: address, CuBLASLt: place})}
}

func examineCuBLASLt(gpu *cuda.Device, place string) finding {
	subject := gpu.Info().Address + " cuBLASLt"
	if place == autotune.Off {
		return finding{subject, missing, "it is turned off", ""}
	}
	handle, err := cublaslt.Open(gpu, place)
	switch {
	case err != nil && place != "":
		return finding{subject, broken, err.Error(), "Correct or unset --cublaslt or GEMMTUNE_CUBLASLT."}
	case err != nil:
		advice := "Install it (pip's nvidia-cublas-cu12, or conda's libcublas), or set GEMMTUNE_CUBLASLT to its file or folder."
		return finding{subject, missing, err.Error(), advice}
	}
	defer handle.Close()
	return finding{subject, ok, handle.Version() + ", " + handle.Path(), ""}
}

func examineCUTLASS(gpu *cuda.Device) finding {
	subject, tier := gpu.Info().Address+" CUTLASS", gpu.Properties().Capability.Tier()
	if _, err := cutlass.New(gpu); err != nil {
		return finding{subject, missing, err.Error(), "cuBLASLt and the SIMT kernel race without it."}
	}
	return finding{subject, ok, fmt.Sprintf("tier %v, %s", tier, count(len(kernels.Variants(tier)), "kernel")), ""}
}

// trial checks every candidate on one small shape.
func trial(ctx context.Context, o autotune.Options) finding {
	shape := gemm.Shape{M: 16, N: 256, K: 256, Type: gemm.BF16, TransB: true}
	var verdicts []autotune.Verdict
	var accelerated []string
	engine, err := autotune.Open(alone(o))
	if err == nil {
		for t := gemm.BF16; t <= gemm.TF32; t++ {
			if engine.Features().Accelerates(t) {
				accelerated = append(accelerated, t.String())
			}
		}
		verdicts, err = engine.Check(ctx, shape)
		err = errors.Join(err, engine.Close())
	}
	for _, v := range verdicts {
		if v.Err != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", v.Candidate, v.Err))
		}
	}
	if err != nil {
		return finding{o.Device + " trial", broken, err.Error(), "'tune check' says more."}
	}
	detail := fmt.Sprintf("%s computed %v correctly; tensor cores: %s", count(len(verdicts), "candidate"), shape, cmp.Or(strings.Join(accelerated, ", "), "none"))
	return finding{o.Device + " trial", ok, detail, ""}
}

// examineDatabases says what each holds, and why any of that would not serve the first GPU.
func examineDatabases(o autotune.Options) (findings []finding) {
	if _, err := dbPath(o.DB); err != nil {
		findings = append(findings, finding{"database", missing, err.Error(), "Until then, a program keeps its decisions in memory."})
	}
	decisions, err := survey(console{log: io.Discard}, o)
	if err != nil {
		findings = append(findings, finding{"database", broken, err.Error(), "Move a damaged file away, or name another with --db or GEMMTUNE_DB."})
	} else if len(decisions) == 0 {
		findings = append(findings, finding{"database", missing, "there are no decisions yet", "'tune run' makes them, and so does a program's first Dispatch of a shape."})
	}
	for path, held := range groupBy(decisions, func(d autotune.Stored) string { return d.Database }) {
		for objection, alike := range groupBy(held, func(d autotune.Stored) string { return d.Objection }) {
			f := finding{"database", ok, path + ", " + count(len(alike), "decision"), ""}
			if objection != "" {
				f.Status, f.Advice = missing, "Each is a miss here, because "+objection+"."
			}
			findings = append(findings, f)
		}
	}
	return findings
}
