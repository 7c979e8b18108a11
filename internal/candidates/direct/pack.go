package direct

import (
	"embed"
	"fmt"
	"reflect"
	"strings"

	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/candidates/family"
	"github.com/gemmtune/gemmtune/internal/kernels"
	"github.com/gemmtune/gemmtune/sm"
)

//go:embed src
var sources embed.FS

const (
	tensorPrefix    = name + "_mma_"
	floatPrefix     = name + "_fma_"
	addSplitsSymbol = name + "_add_splits"
)

func dotSymbol(input gemm.Type) string { return fmt.Sprintf("%s_dot_%v", name, input) }

func recipes() []kernels.Recipe {
	var text strings.Builder
	fmt.Fprintf(&text, "static_assert(sizeof(Params) == %d);\n", reflect.TypeFor[param]().Size())
	storedTypes := []gemm.Type{gemm.BF16, gemm.F16, gemm.F32}
	for _, input := range storedTypes {
		fmt.Fprintf(&text, "DOT_KERNEL(%s, %s)\n", dotSymbol(input), kernels.CUDATypeName(input))
	}
	onTensorCores := 0
	for _, t := range tiles {
		for _, input := range t.types() {
			for _, layout := range layouts {
				transA, transB := transposes(layout)
				fmt.Fprintf(&text, "TILED_KERNEL(%s, %d, %d, %s, %t, %t, %d, %d, %d, %d, %d, %d)\n",
					t.symbol(input, layout), t.blocksPerSM, t.stageBytes(layout), kernels.CUDATypeName(input), transA, transB,
					t.rows, t.cols, t.depth, t.warpsDown, t.warpsAcross, t.stages)
				if !t.isFloat {
					onTensorCores++
				}
			}
		}
	}

	headers := kernels.Sources("divisor.cuh", "mma_sync.cuh", "shift.cuh")
	for _, header := range []string{"params.cuh", "dot.cuh", "slices.cuh", "sums.cuh", "tiled.cuh"} {
		headers[header] = kernels.ReadSource(sources, header)
	}
	fatbin := kernels.Fatbin{
		Name:      name,
		Source:    kernels.ReadSource(sources, "direct.cu"),
		Headers:   headers,
		Instances: text.String(),
		Archs:     kernels.AmpereAndLater,
		Expect:    kernels.Expectation{Kernels: onTensorCores, Symbol: tensorPrefix, Instruction: `HMMA\.16816\.F32`, PDL: true},
	}
	return []kernels.Recipe{fatbin.Recipe()}
}

func listKernels(capability sm.Capability) ([]family.Kernel, error) {
	if capability != (sm.Capability{}) && !runsOn(capability) {
		return nil, nil
	}
	file, err := kernels.Describe(name)
	if err != nil {
		return nil, err
	}
	list := []family.Kernel{{Name: "dot", Tier: sm.SM80, Arch: file.ArchFor(capability)}}
	for _, t := range tiles {
		kernel := list[0]
		kernel.Name = t.String()
		if t.isFloat {
			kernel.Name += "_f32"
		}
		kernel.Resources = kernels.Resources{Stages: t.stages, SmemBytes: t.mostSharedBytes("nt")}
		list = append(list, kernel)
	}
	return list, nil
}
