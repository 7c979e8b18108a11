package cublaslt

import (
	"fmt"
	"math"

	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/candidates/family"
	lt "github.com/gemmtune/gemmtune/internal/cublaslt"
	"github.com/gemmtune/gemmtune/sm"
)

// Off is the [family.Config.CuBLASLt] that leaves the library out.
const Off = "off"

// Spec describes the family to the registry.
//
// The family is not reusable, because the library accepts configurations that give wrong results, and because
// one shape's winner is often slow on the next shape.
var Spec = family.Spec{
	Name:     "cublaslt",
	Accepts:  family.DenseAndFP8,
	Supports: supports,
	Open:     open,
	Required: required,
	Warning:  "going on without cuBLASLt; set GEMMTUNE_CUBLASLT to its file or folder",

	TensorCores: []gemm.Type{gemm.BF16, gemm.F16, gemm.TF32, gemm.E4M3, gemm.E5M2},
}

func supports(target family.Target, shape gemm.Shape) bool {
	version, err := lt.ParseVersion(target.FamilyVersion)
	if err != nil {
		version = math.MaxInt // a needless race does less harm than a stale decision
	}
	return lt.InRange(shape) && whyUnsupported(version, target.Capability, shape) == ""
}

// whyUnsupported says why the family declines a shape without asking the heuristic, or returns "".
func whyUnsupported(version lt.Version, capability sm.Capability, shape gemm.Shape) string {
	if shape.Type == gemm.BF16 && !capability.HasTensorCores(gemm.BF16) {
		return fmt.Sprintf("compute capability %v has no native BF16", capability)
	}
	if reason := lt.FP8Refusal(version, capability, shape); reason != "" {
		return reason
	}
	if packed, read := shape.ScalesOfB(), lt.ScalesOfB(shape); read != packed {
		return fmt.Sprintf("cuBLASLt would read B's scales in rows of %d, and they are packed in rows of %d", read.LD, packed.LD)
	}
	return ""
}

func (p provider) whyUnsupported(shape gemm.Shape) string {
	return whyUnsupported(p.version, p.gpu.Capability, shape)
}

// required reports whether the user has asked for the library, or has said where it is.
func required(config family.Config) bool {
	return config.RequireCuBLASLt || config.CuBLASLt != "" && config.CuBLASLt != Off
}

func open(config family.Config) (family.Provider, error) {
	if config.CuBLASLt == Off {
		return family.Provider{}, family.ErrTurnedOff
	}
	handle, err := lt.Open(config.GPU, config.CuBLASLt)
	if err != nil {
		return family.Provider{}, err
	}
	p := provider{
		handle:       handle,
		version:      handle.Version(),
		gpu:          config.GPU.Properties(),
		maxWorkspace: min(lt.Workspace, config.MaxWorkspace),
		bugs:         BugsOn(handle.Version(), config.GPU.Properties()),
	}
	breaksCaptures := HeuristicBreaksCaptures(p.version)
	p.heuristic = &heuristic{
		ask:               p.askLibrary,
		wouldBreakCapture: func() bool { return breaksCaptures && config.GPU.Memory().Capturing() },
	}
	return family.Provider{
		Offer:            p.offer,
		Build:            p.build,
		BuildFirstChoice: p.buildFirstChoice,
		Close:            handle.Close,
		LibraryVersion:   handle.Version().String(),
	}, nil
}
