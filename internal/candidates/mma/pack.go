package mma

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

const symbolPrefix = name + "_"

// Blackwell gets machine code too, because the driver would otherwise compile every kernel for the first grouped shape.
var archs = []string{"sm_80", "sm_90", "sm_100", "sm_120"}

var cudaTypes = map[gemm.Type]string{gemm.BF16: "__nv_bfloat16", gemm.F16: "__half", gemm.E4M3: "__nv_fp8_e4m3"}

func recipes() []kernels.Recipe {
	var text strings.Builder
	fmt.Fprintf(&text, "static_assert(sizeof(GroupedGemm) == %d);\n", reflect.TypeFor[kernels.GroupedGemm]().Size())
	all := allInstances()
	for _, k := range all {
		fmt.Fprintf(&text, "MMA_KERNEL(%s, %d, %d, %s, Layout::k%s, %d, %d, %d, %d, %d, %d)\n",
			k.symbol(), k.threads(), k.sharedBytes(), cudaTypes[k.input], strings.ToUpper(layoutNames[k.form]),
			k.rows, k.cols, k.depthBytes, k.warpsDown, k.warpsAcross, k.stages)
	}

	headers := kernels.GroupedHeaders()
	for _, header := range []string{"ptx.cuh", "tiling.cuh", "operand.cuh", "e4m3.cuh", "mainloop.cuh", "epilogue.cuh"} {
		headers[header] = readSource(header)
	}
	fatbin := kernels.Fatbin{
		Name:      name,
		Source:    readSource("mma.cu"),
		Headers:   headers,
		Instances: text.String(),
		Archs:     archs,
		Expect:    kernels.Expectation{Kernels: len(all), Symbol: symbolPrefix, Instruction: `HMMA\.16816\.F32`},
	}
	return []kernels.Recipe{fatbin.Recipe()}
}

func readSource(name string) string {
	text, err := sources.ReadFile("src/" + name)
	if err != nil {
		panic(err) // the names are constants, and the files are embedded
	}
	return string(text)
}

func listKernels(capability sm.Capability) ([]family.Kernel, error) {
	if capability != (sm.Capability{}) && !runsOn(capability) {
		return nil, nil
	}
	file, err := kernels.Describe(name)
	if err != nil {
		return nil, err
	}
	var list []family.Kernel
	for _, k := range allInstances() {
		resources := kernels.Resources{Stages: k.stages, SmemBytes: k.sharedBytes()}
		list = append(list, family.Kernel{Name: k.fullName(), Tier: sm.SM80, Arch: file.ArchFor(capability), Resources: resources})
	}
	return list, nil
}
