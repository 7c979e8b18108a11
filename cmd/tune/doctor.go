package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gemmtune/gemmtune/autotune"
	"github.com/gemmtune/gemmtune/cuda"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/candidates/cutlass"
	"github.com/gemmtune/gemmtune/internal/candidates/family"
	"github.com/gemmtune/gemmtune/internal/candidates/registry"
	"github.com/gemmtune/gemmtune/internal/element"
	"github.com/gemmtune/gemmtune/internal/kernels"
)

const doctorHelp = `Check this machine's driver, GPUs, libraries and databases, and suggest fixes.

It also runs a few small GEMMs with every candidate kernel, as a trial, and says which types, FP8
scales and grouped GEMMs run on tensor cores. If decisions are stale, as they are under another
version of cuBLASLt, it prints the command that tunes them again. A decision of less effort than
--effort is stale too.

Each item is reported as:

  ok       it works
  missing  it is absent or does not apply here, and tuning works without it
  broken   it must be fixed, and the exit status is 1`

const doctorExample = `  tune doctor
  tune doctor --db h100.db --json`

// The statuses of a finding. Tuning works without what is missing, but not with what is broken.
const (
	statusOK      = "ok"
	statusMissing = "missing"
	statusBroken  = "broken"
)

// finding is one row of the output of 'tune doctor'.
type finding struct {
	Subject string `json:"subject"`
	Status  string `json:"status"`
	Detail  string `json:"detail"`
	Advice  string `json:"advice,omitempty"`
}

func okFinding(subject, detail string) finding {
	return finding{Subject: subject, Status: statusOK, Detail: detail}
}

func missingFinding(subject, detail, advice string) finding {
	return finding{Subject: subject, Status: statusMissing, Detail: detail, Advice: advice}
}

func brokenFinding(subject string, err error, advice string) finding {
	return finding{Subject: subject, Status: statusBroken, Detail: err.Error(), Advice: advice}
}

func doctorCommand(c console) *cobra.Command {
	var options autotune.Options
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "doctor",
		Short:   "Check this machine's driver, libraries and databases",
		Long:    doctorHelp,
		Example: doctorExample,
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			platform := fmt.Sprintf("%s/%s, %s", runtime.GOOS, runtime.GOARCH, runtime.Version())
			findings := slices.Concat(
				[]finding{okFinding("platform", platform)},
				examineDriver(cmd.Context(), resolveCuBLASLt(options.CuBLASLt)),
				examineDatabases(options),
				examineStaleness(options),
			)
			return errors.Join(brokenError(findings), printFindings(c, findings, asJSON))
		},
	}
	databaseFlags(cmd, &options)
	cublasltFlag(cmd, &options.CuBLASLt)
	effortFlag(cmd, &options.Effort, "the effort that the program will ask for")
	batchInvariantFlag(cmd, &options.BatchInvariant, "look for stale decisions among the batch-invariant ones")
	jsonFlag(cmd, &asJSON)
	return cmd
}

// brokenError returns an error that names each broken subject, or nil if nothing is broken.
func brokenError(findings []finding) (err error) {
	for _, f := range findings {
		if f.Status == statusBroken {
			err = errors.Join(err, fmt.Errorf("%s is broken", f.Subject))
		}
	}
	return err
}

func printFindings(c console, findings []finding, asJSON bool) error {
	if asJSON {
		return printJSON(c.out, findings...)
	}

	var rows [][]string
	for _, f := range findings {
		rows = append(rows, []string{f.Subject, f.Status, f.Detail})
		if f.Advice != "" {
			rows = append(rows, []string{"", "", f.Advice})
		}
	}
	return printTable(c.out, rows)
}

// examineDriver reports on NVIDIA's driver and then on each GPU. With no driver, it tries the host device.
func examineDriver(ctx context.Context, cublasltPath string) []finding {
	const subject = "driver"
	major, minor, versionErr := cuda.DriverVersion()
	gpus, countErr := cuda.Count()
	err := cmp.Or(versionErr, countErr)
	if errors.Is(err, cuda.ErrNoDriver) {
		advice := "Install NVIDIA's driver, or start the container with --gpus all. Until then, tune uses the host device."
		return append([]finding{missingFinding(subject, err.Error(), advice)}, runTrial(ctx, autotune.Options{Device: device.Host})...)
	}
	if err != nil {
		advice := "See that nvidia-smi works, and that CUDA_VISIBLE_DEVICES hides no GPU."
		return []finding{brokenFinding(subject, err, advice)}
	}

	detail := fmt.Sprintf("CUDA %d.%d, %s", major, minor, plural(gpus, "GPU"))
	findings := []finding{okFinding(subject, detail)}
	for ordinal := range gpus {
		findings = append(findings, examineGPU(ctx, ordinal, cublasltPath)...)
	}
	return findings
}

// examineGPU reports on one GPU, on the libraries that load for it, and on a trial run.
func examineGPU(ctx context.Context, ordinal int, cublasltPath string) []finding {
	address := gpuAddress(ordinal)
	gpu, err := cuda.Open(ordinal)
	if err != nil {
		advice := "See whether another process has the GPU in exclusive mode, or has filled its memory."
		return []finding{brokenFinding(address, err, advice)}
	}
	defer gpu.Close()

	p := gpu.Properties()
	detail := fmt.Sprintf("%s, compute capability %v, %d multiprocessors, %d MiB of L2",
		p.Name, p.Capability, p.Multiprocessors, p.L2Bytes>>20)

	cublasltFinding, cublasltBugs := examineCuBLASLt(gpu, cublasltPath)
	if cublasltFinding.Status != statusOK {
		cublasltPath = autotune.Off // so that the trial still tests the other families
	}
	return slices.Concat(
		[]finding{okFinding(address, detail), cublasltFinding},
		cublasltBugs,
		[]finding{examineCUTLASS(gpu)},
		runTrial(ctx, autotune.Options{Device: address, CuBLASLt: cublasltPath}),
	)
}

func examineCUTLASS(gpu *cuda.Device) finding {
	subject := gpu.Info().Address + " CUTLASS"
	target := family.Target{Capability: gpu.Properties().Capability, NoLibraries: !kernels.LibrariesLoad}
	if err := registry.Probe(&cutlass.Spec, family.Config{Target: target, GPU: gpu}); err != nil {
		return missingFinding(subject, err.Error(), "cuBLASLt and the SIMT kernel race without it.")
	}

	tier := gpu.Properties().Capability.Tier()
	instances := kernels.Instances(tier)
	detail := fmt.Sprintf("tier %v, %s", tier, plural(len(instances), "kernel"))
	if target.NoLibraries && slices.ContainsFunc(instances, kernels.Instance.InLibrary) {
		detail += ", of which those for BF16 and F16 load only on linux/amd64"
	}
	return okFinding(subject, detail)
}

// trialAdvice goes with a trial that failed.
const trialAdvice = "'tune check' says more."

// runTrial checks every candidate on one small shape, and reports which types use tensor cores. On a GPU, it then
// reports on FP8 and on grouped shapes.
func runTrial(ctx context.Context, o autotune.Options) []finding {
	subject := o.Device + " trial"
	engine, err := autotune.Open(withoutDatabases(o))
	if err != nil {
		return []finding{brokenFinding(subject, err, trialAdvice)}
	}

	features := engine.Features()
	shape := gemm.Shape{M: 16, N: 256, K: 256, Type: gemm.BF16, TransB: true}
	checked, err := checkCandidates(ctx, engine, shape)
	var kinds []finding
	if err == nil && o.Device != device.Host {
		accelerates := func(kind gemm.Shape) bool { return registry.Accelerates(features.Capability, features.Families, kind) }
		kinds = []finding{
			examineFP8(ctx, o.Device+" FP8", engine, features),
			examineGrouped(ctx, o.Device+" grouped", engine, accelerates),
		}
	}
	if err := errors.Join(err, engine.Close()); err != nil {
		return append([]finding{brokenFinding(subject, err, trialAdvice)}, kinds...)
	}

	detail := fmt.Sprintf("%s computed %v correctly; tensor cores: %s", plural(checked, "candidate"), shape, tensorCoreTypes(features))
	return append([]finding{okFinding(subject, detail)}, kinds...)
}

// checkCandidates returns the number of a shape's candidates, and an error that names each one that fails its check.
func checkCandidates(ctx context.Context, engine *autotune.Engine, shape gemm.Shape) (int, error) {
	verdicts, err := engine.Check(ctx, shape)
	for _, v := range verdicts {
		if v.Err != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", v.Candidate, v.Err))
		}
	}
	return len(verdicts), err
}

// tensorCoreTypes lists the types that an engine multiplies on tensor cores, or returns "none".
func tensorCoreTypes(features autotune.Features) string {
	var names []string
	for t := range element.All[gemm.Type]() {
		if features.Accelerates(t) {
			names = append(names, t.String())
		}
	}
	return cmp.Or(strings.Join(names, ", "), "none")
}

// examineDatabases reports how many decisions each database holds, and why any of them would miss on the default
// device.
func examineDatabases(o autotune.Options) []finding {
	const subject = "database"
	var findings []finding
	if _, err := dbPath(o.DB); err != nil {
		advice := "Until then, a program keeps its decisions in memory."
		findings = append(findings, missingFinding(subject, err.Error(), advice))
	}

	decisions, err := storedDecisions(console{log: io.Discard}, o)
	if err != nil {
		advice := "Move a damaged file away, or name another with --db or GEMMTUNE_DB."
		findings = append(findings, brokenFinding(subject, err, advice))
	} else if len(decisions) == 0 {
		advice := "'tune run' makes them, and so does a program's first Dispatch of a shape."
		findings = append(findings, missingFinding(subject, "there are no decisions yet", advice))
	}

	for path, inDatabase := range groupBy(decisions, func(d autotune.Stored) string { return d.Database }) {
		for missReason, group := range groupBy(inDatabase, func(d autotune.Stored) string { return d.Objection }) {
			detail := path + ", " + plural(len(group), "decision")
			if missReason == "" {
				findings = append(findings, okFinding(subject, detail))
			} else {
				findings = append(findings, missingFinding(subject, detail, "Each is a miss here, because "+missReason+"."))
			}
		}
	}
	return findings
}
