package skinny

import (
	_ "embed"
	"fmt"
	"strings"

	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/candidates/family"
	"github.com/gemmtune/gemmtune/internal/kernels"
	"github.com/gemmtune/gemmtune/sm"
)

//go:embed skinny.cu
var source string

// tile is one block's share of the work: up to that many tokens, which are rows of the short operand, and
// that many rows of the long one.
type tile struct{ tokens, rows int }

// tiles lists the kernels to compile, with the fewest tokens first. Every block reads all the tokens again,
// so the more tokens there are, the more rows a block needs to repay that.
var tiles = []tile{
	{8, 8}, {8, 16}, {8, 24}, {8, 32}, {8, 48}, {8, 56},
	{16, 8}, {16, 16}, {16, 24}, {16, 32}, {16, 48}, {16, 56},
	{32, 16}, {32, 32},
}

// types are those for which skinny.cu compiles each tile.
var types = []gemm.Type{gemm.BF16, gemm.F16}

func (t tile) String() string { return fmt.Sprintf("%dx%d", t.tokens, t.rows) }

// symbol returns the name of the tile's kernel in the fatbin.
func (t tile) symbol(element gemm.Type) string { return fmt.Sprintf("skinny_%v_%v", element, t) }

func recipes() []kernels.Recipe {
	var instances strings.Builder
	for _, t := range tiles {
		fmt.Fprintf(&instances, "SKINNY_TILE(%d, %d)\n", t.tokens, t.rows)
	}
	fatbin := kernels.Fatbin{
		Name:      name,
		Source:    source,
		Instances: instances.String(),
		Archs:     kernels.AmpereAndLater,
		Expect:    kernels.Expectation{Kernels: len(types) * len(tiles), Symbol: "skinny_", Instruction: `HMMA\.16816\.F32`, PDL: true},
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
	for _, t := range tiles {
		resources := file.Kernels[t.symbol(gemm.BF16)]
		list = append(list, family.Kernel{Name: t.String(), Tier: sm.SM80, Arch: file.ArchFor(capability), Resources: resources})
	}
	return list, nil
}

// runsOn reports whether a GPU has the mma.sync instruction that the kernels use.
func runsOn(capability sm.Capability) bool { return capability.AtLeast(8, 0) }
