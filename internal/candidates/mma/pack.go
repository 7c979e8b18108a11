package mma

import (
	"embed"
	"fmt"
	"maps"
	"reflect"
	"strings"

	"github.com/gemmtune/gemmtune/internal/candidates/family"
	"github.com/gemmtune/gemmtune/internal/kernels"
	"github.com/gemmtune/gemmtune/sm"
)

//go:embed src
var sources embed.FS

const symbolPrefix = name + "_"

func recipes() []kernels.Recipe {
	var text strings.Builder
	fmt.Fprintf(&text, "static_assert(sizeof(GroupedGemm) == %d);\n", reflect.TypeFor[kernels.GroupedGemm]().Size())
	all := allInstances()
	for _, k := range all {
		fmt.Fprintf(&text, "MMA_KERNEL(%s, %d, %d, %s, Layout::k%s, %d, %d, %d, %d, %d, %d)\n",
			k.symbol(), k.threads(), k.sharedBytes(), kernels.CUDATypeName(k.input), strings.ToUpper(layoutNames[k.form]),
			k.rows, k.cols, k.depthBytes, k.warpsDown, k.warpsAcross, k.stages)
	}

	headers := kernels.GroupedHeaders()
	maps.Copy(headers, kernels.Sources("mma_sync.cuh"))
	for _, header := range []string{"tiling.cuh", "operand.cuh", "e4m3.cuh", "mainloop.cuh", "epilogue.cuh"} {
		headers[header] = kernels.ReadSource(sources, header)
	}
	fatbin := kernels.Fatbin{
		Name:      name,
		Source:    kernels.ReadSource(sources, "mma.cu"),
		Headers:   headers,
		Instances: text.String(),
		Archs:     kernels.AmpereAndLater,
		Expect:    kernels.Expectation{Kernels: len(all), Symbol: symbolPrefix, Instruction: `HMMA\.16816\.F32`},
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
	var list []family.Kernel
	for _, k := range allInstances() {
		resources := kernels.Resources{Stages: k.stages, SmemBytes: k.sharedBytes()}
		list = append(list, family.Kernel{Name: k.fullName(), Tier: sm.SM80, Arch: file.ArchFor(capability), Resources: resources})
	}
	return list, nil
}
