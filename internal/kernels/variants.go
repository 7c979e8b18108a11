package kernels

import (
	"fmt"
	"maps"
	"slices"

	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/sm"
)

// Tile is the part of the problem that a block multiplies in one step.
type Tile struct{ M, N, K int }

// Extent is a size along each side of the output.
type Extent struct{ M, N int }

// Tuning is a variant's choices beside its tile. A template ignores those that it does not have.
type Tuning struct {
	// Cluster is the blocks that share their loads.
	Cluster Extent
	// Swapped kernels compute the transposed product: Tile.N covers the problem's M.
	Swapped bool
	// Warp is a warp's share of the tile.
	Warp Extent
	// Stages is the depth of the pipeline, or zero for as many as fit.
	Stages int
}

// Variant is one compiled CUTLASS kernel.
type Variant struct {
	Tier           sm.Tier
	Type           gemm.Type
	TransA, TransB bool
	Template       *Template
	Tile           Tile
	Tuning
}

// Tiers returns the tiers that have kernels, the oldest first.
func Tiers() []sm.Tier { return slices.Sorted(maps.Keys(table)) }

// Variants returns the kernels of a tier in the table's order.
func Variants(tier sm.Tier) []Variant {
	var all []Variant
	for _, r := range table[tier] {
		for _, t := range slices.Sorted(maps.Keys(r.template.instruction)) {
			for _, layout := range []int{nt, nn, tn, tt} {
				if r.layouts&layout != 0 {
					all = append(all, Variant{tier, t, layout&(tn|tt) != 0, layout&(nt|tt) != 0, r.template, r.tile, r.tuning})
				}
			}
		}
	}
	return all
}

// Name spells out every field, so a stored name means the same kernel whatever the table becomes.
func (v Variant) Name() string {
	name := fmt.Sprintf("%s_%s_%dx%dx%d", v.group(), v.Template.name, v.Tile.M, v.Tile.N, v.Tile.K)
	if v.Cluster.M*v.Cluster.N > 1 {
		name += fmt.Sprintf("_c%dx%d", v.Cluster.M, v.Cluster.N)
	}
	if v.Stages != 0 {
		name += fmt.Sprintf("_w%dx%d_s%d", v.Warp.M, v.Warp.N, v.Stages)
	}
	return name
}

// group names the variants that are compiled together, which must have one source file.
func (v Variant) group() string {
	group := fmt.Sprintf("%v_%v_%s", v.Tier, v.Type, gemm.Shape{TransA: v.TransA, TransB: v.TransB}.Transposes())
	if v.Swapped {
		group += "_swap"
	}
	return group
}

// instance returns the C++ type of the kernel.
func (v Variant) instance() string {
	return fmt.Sprintf("Gemm<%v, %t, %t, %s, %d, %d, %d, %s>", v.Type, v.TransA, v.TransB,
		v.Template.policy, v.Tile.M, v.Tile.N, v.Tile.K, v.Template.tuning(v.Tuning))
}
