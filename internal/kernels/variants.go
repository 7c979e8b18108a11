package kernels

import (
	"fmt"
	"slices"

	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/sm"
)

// table lists every CUTLASS kernel. A row is built for BF16 and F16 in each of its layouts.
// The first row of a tier is its general kernel: the default where cuBLASLt is missing.
var table = []row{
	{sm.SM90, PingPong, Tile{128, 128, 64}, Cluster{2, 1}, direct, nt | nn | tn},
	{sm.SM90, Cooperative, Tile{128, 256, 64}, Cluster{2, 1}, direct, nt | nn | tn},
	{sm.SM90, Cooperative, Tile{256, 128, 64}, Cluster{1, 2}, direct, nt | nn | tn},
	{sm.SM90, Cooperative, Tile{128, 192, 64}, Cluster{2, 1}, direct, nt},
	{sm.SM90, PingPong, Tile{64, 128, 64}, Cluster{1, 1}, direct, nt | nn | tn},
	{sm.SM90, PingPong, Tile{128, 64, 64}, Cluster{1, 1}, direct, nt | nn},
	{sm.SM90, StreamK, Tile{128, 128, 64}, Cluster{1, 1}, direct, nt | nn | tn},
	{sm.SM90, PingPong, Tile{64, 16, 256}, Cluster{1, 1}, swapped, nt},
	{sm.SM90, PingPong, Tile{64, 32, 256}, Cluster{1, 1}, swapped, nt},
	{sm.SM90, PingPong, Tile{64, 64, 128}, Cluster{1, 1}, swapped, nt},
	{sm.SM90, StreamK, Tile{128, 16, 128}, Cluster{1, 1}, swapped, nt},
}

type row struct {
	tier     sm.Tier
	schedule Schedule
	tile     Tile
	cluster  Cluster
	swapped  bool
	layouts  int
}

const direct, swapped = false, true

// Layouts, as bits: whether A and B are transposed.
const (
	nn = 1 << iota
	nt
	tn
	tt
)

// Schedule is how a kernel shares out its tiles. Its value names a type in the tier's source.
type Schedule string

// The schedules. sm90.cuh says what each is good for.
const (
	Cooperative Schedule = "Cooperative"
	PingPong    Schedule = "PingPong"
	StreamK     Schedule = "StreamK"
)

var scheduleNames = map[Schedule]string{Cooperative: "coop", PingPong: "pingpong", StreamK: "streamk"}

// Tile is the part of the problem that a block multiplies in one step.
type Tile struct{ M, N, K int }

// Cluster is the blocks that share their loads, along each side of the output.
type Cluster struct{ M, N int }

// Variant is one compiled CUTLASS kernel.
type Variant struct {
	Tier           sm.Tier
	Type           gemm.Type
	TransA, TransB bool
	Schedule       Schedule
	Tile           Tile
	Cluster        Cluster
	// Swapped kernels compute the transposed product: Tile.N covers the problem's M.
	Swapped bool
}

// Variants returns the kernels of a tier in the table's order.
func Variants(tier sm.Tier) []Variant {
	var all []Variant
	for _, r := range table {
		for _, t := range []gemm.Type{gemm.BF16, gemm.F16} {
			for _, layout := range []int{nt, nn, tn, tt} {
				if r.tier == tier && r.layouts&layout != 0 {
					transA, transB := layout&(tn|tt) != 0, layout&(nt|tt) != 0
					all = append(all, Variant{tier, t, transA, transB, r.schedule, r.tile, r.cluster, r.swapped})
				}
			}
		}
	}
	return all
}

// Tiers returns the tiers that have kernels.
func Tiers() []sm.Tier {
	var tiers []sm.Tier
	for _, r := range table {
		if !slices.Contains(tiers, r.tier) {
			tiers = append(tiers, r.tier)
		}
	}
	return tiers
}

// Name spells out every field, so a stored name means the same kernel whatever the table becomes.
func (v Variant) Name() string {
	name := fmt.Sprintf("%s_%s_%dx%dx%d", v.group(), scheduleNames[v.Schedule], v.Tile.M, v.Tile.N, v.Tile.K)
	if v.Cluster != (Cluster{1, 1}) {
		name += fmt.Sprintf("_c%dx%d", v.Cluster.M, v.Cluster.N)
	}
	return name
}

// group names the variants that are compiled together.
func (v Variant) group() string {
	group := fmt.Sprintf("%v_%v_%s", v.Tier, v.Type, gemm.Shape{TransA: v.TransA, TransB: v.TransB}.Transposes())
	if v.Swapped {
		group += "_swap"
	}
	return group
}

// instance returns the C++ type of the kernel.
func (v Variant) instance() string {
	return fmt.Sprintf("Gemm<%v, %t, %t, %s, %d, %d, %d, %d, %d, %t>", v.Type, v.TransA, v.TransB,
		v.Schedule, v.Tile.M, v.Tile.N, v.Tile.K, v.Cluster.M, v.Cluster.N, v.Swapped)
}
