package hopper

import (
	"embed"
	"fmt"
	"reflect"
	"regexp"
	"strings"

	"github.com/gemmtune/gemmtune/internal/candidates/family"
	"github.com/gemmtune/gemmtune/internal/kernels"
	"github.com/gemmtune/gemmtune/sm"
)

//go:embed src
var sources embed.FS

const (
	groupedFatbin = name + "_grouped"
	gatedFatbin   = name + "_gated"
)

// recipes returns three fatbins of the same source. So the version of the first serves for all.
func recipes() []kernels.Recipe {
	return []kernels.Recipe{recipe(name), recipe(groupedFatbin), recipe(gatedFatbin)}
}

func recipe(fatbinName string) kernels.Recipe {
	var instances strings.Builder
	instances.WriteString(layoutAssertions())
	count := 0
	for _, t := range tiles {
		for _, f := range t.forms {
			for _, types := range t.types {
				if f.fatbin() != fatbinName || !t.has(f, types) {
					continue
				}
				fmt.Fprintf(&instances, "HOPPER_KERNEL(%s, %d, Form::%s, %t, %s, %s, %d, %d, %d, %d, %t)\n",
					t.symbol(f, types), t.maxSplits(), f.enumerator, f.gated, enumerator(types.a), enumerator(types.b),
					t.tokens, t.weights, t.threads(), t.blocksPerSM, t.doubleBuffered)
				count++
			}
		}
	}

	headers := kernels.Sources("divisor.cuh", "fp8.cuh", "groups.cuh", "shift.cuh")
	headers["wgmma.cuh"] = wgmmaHeader()
	for _, header := range []string{
		"ptx.cuh", "params.cuh", "tiling.cuh", "jobs.cuh", "producer.cuh", "scales.cuh", "mainloop.cuh", "splitk.cuh",
		"activation.cuh", "epilogue.cuh",
	} {
		headers[header] = kernels.ReadSource(sources, header)
	}
	fatbin := kernels.Fatbin{
		Name:      fatbinName,
		Source:    kernels.ReadSource(sources, "hopper.cu"),
		Headers:   headers,
		Instances: instances.String(),
		Archs:     []string{"sm_90a"},
		Expect:    kernels.Expectation{Kernels: count, Symbol: "hopper_", Instruction: `[HQ]GMMA\.64x`, PDL: true},
	}
	return fatbin.Recipe()
}

var wordStart = regexp.MustCompile(`([a-z0-9])([A-Z])`)

// layoutAssertions returns C++ that compiles only if the kernel's parameter has the layout of [param].
func layoutAssertions() string {
	goType := reflect.TypeFor[param]()
	assertions := fmt.Sprintf("static_assert(sizeof(Params) == %d);\n", goType.Size())
	for field := range goType.Fields() {
		if field.Name != "maps" && field.Name != "_" {
			cName := strings.ToLower(wordStart.ReplaceAllString(field.Name, "${1}_$2"))
			assertions += fmt.Sprintf("static_assert(offsetof(Params, %s) == %d);\n", cName, field.Offset)
		}
	}
	return assertions
}

func listKernels(capability sm.Capability) ([]family.Kernel, error) {
	if capability != (sm.Capability{}) && capability != hopper {
		return nil, nil
	}
	file, err := kernels.Describe(name)
	if err != nil {
		return nil, err
	}
	// A launch chooses the shared memory, and has as many stages as fit in it. So this gives the most, and no stages.
	resources := kernels.Resources{SmemBytes: maxSharedBytes}
	var list []family.Kernel
	for _, t := range tiles {
		list = append(list, family.Kernel{Name: t.String(), Tier: sm.SM90, Arch: file.ArchFor(capability), Resources: resources})
	}
	return list, nil
}
