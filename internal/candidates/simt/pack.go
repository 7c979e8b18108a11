package simt

import (
	_ "embed"
	"fmt"
	"strings"

	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/candidates/family"
	"github.com/gemmtune/gemmtune/internal/kernels"
	"github.com/gemmtune/gemmtune/sm"
)

// The grouped kernels have a fatbin of their own, so that an engine opens without loading them, and so that an
// edit of them makes no dense decision stale.
const (
	denseFatbin   = "simt"
	groupedFatbin = "simt_grouped"
)

var (
	//go:embed src/tile.cuh
	tileHeader string
	//go:embed src/simt.cu
	denseSource string
	//go:embed src/simt_grouped.cu
	groupedSource string
)

func fatbinFor(shape gemm.Shape) string {
	if shape.Groups > 0 {
		return groupedFatbin
	}
	return denseFatbin
}

func recipes() []kernels.Recipe {
	return []kernels.Recipe{
		recipe(denseFatbin, denseSource, kernels.Sources("fp8.cuh")),
		recipe(groupedFatbin, groupedSource, kernels.GroupedHeaders()),
	}
}

func recipe(fatbin, source string, headers map[string]string) kernels.Recipe {
	headers["tile.cuh"] = tileHeader
	return kernels.Fatbin{
		Name:    fatbin,
		Source:  source,
		Headers: headers,
		Archs:   kernels.AllArchs,
		Expect:  kernels.Expectation{Kernels: storedTypes * len(tiles), Symbol: fatbin + "_", Instruction: "FFMA "},
	}.Recipe()
}

// version returns the versions of the dense and the grouped kernels, joined by "+".
func version(target family.Target) (string, error) {
	if !target.Capability.Supported() {
		return "", fmt.Errorf("%w: compute capability %v is older than 5.0", device.ErrUnsupported, target.Capability)
	}
	dense, err := family.PackVersion(denseFatbin)
	if err != nil {
		return "", err
	}
	grouped, err := family.PackVersion(groupedFatbin)
	return dense + "+" + grouped, err
}

// unchanged compares only the part of an earlier [version] that is for a shape's kernels. A release that had no
// grouped kernels stored the dense part alone.
func unchanged(_ family.Target, shape gemm.Shape, earlier string) bool {
	present, err := family.PackVersion(fatbinFor(shape))
	dense, grouped, _ := strings.Cut(earlier, "+")
	if shape.Groups > 0 {
		return err == nil && present == grouped
	}
	return err == nil && present == dense
}

func listKernels(capability sm.Capability) ([]family.Kernel, error) {
	var list []family.Kernel
	for _, fatbin := range []struct{ name, suffix string }{{denseFatbin, ""}, {groupedFatbin, "_grouped"}} {
		file, err := kernels.Describe(fatbin.name)
		if err != nil {
			return nil, err
		}
		for _, t := range tiles {
			list = append(list, family.Kernel{
				Name: t.String() + fatbin.suffix, Tier: sm.Fallback, Arch: file.ArchFor(capability),
				Resources: file.Kernels[t.symbol(fatbin.name, gemm.F32)],
			})
		}
	}
	return list, nil
}
