package kernels

import "github.com/gemmtune/gemmtune/sm"

// table lists every CUTLASS kernel. A row is compiled in each of its layouts, for each element type that its
// template takes. Every row has "nt", the layout of a linear layer, unless it is only for gradients.
//
// The first row for a type and layout is the general kernel, which is the default where no earlier family has one.
// A pipeline of 16-bit tiles takes stages·(M+N)·K·2 bytes of shared memory.
var table = map[sm.Tier][]row{
	// A block may have 227 KiB of shared memory, and each pipeline fills it. There are no tiles for few tokens,
	// because the family hopper is faster there.
	sm.SM90: {
		{PingPong, Tile{128, 128, 64}, cluster(2, 1), training},    // hides the epilogue, which a short K exposes
		{Cooperative, Tile{128, 256, 64}, cluster(2, 1), training}, // the most reuse that the registers allow
		{Cooperative, Tile{256, 128, 64}, cluster(1, 2), training}, // the same, for a tall output
		{Cooperative, Tile{128, 192, 64}, cluster(2, 1), training}, // for sizes where 256-wide tiles leave a partial wave
		{PingPong, Tile{64, 128, 64}, cluster(1, 1), training},     // for outputs too small to give 132 large tiles
		{PingPong, Tile{128, 64, 64}, cluster(1, 1), nt | nn},      // an attention head is 64 wide
		{StreamK, Tile{128, 128, 64}, cluster(1, 1), training},     // weight gradients have few tiles and a long K
		{StreamK, Tile{128, 256, 64}, cluster(2, 1), nn | tn},      // the same, with the most reuse
		{FMA, Tile{128, 128, 8}, warps(32, 64, 4), training},       // 64 accumulators a thread leave room for two blocks an SM
		{FMA, Tile{256, 128, 8}, warps(64, 64, 4), training},       // 128 accumulators a thread need the fewest shared loads
	},
	// A block may have 163 KiB. Later GPUs with less use this tier too, so most rows fit in 99 KiB.
	sm.SM80: {
		{MMA, Tile{128, 128, 32}, warps(64, 64, 4), training}, // 64 KiB: two blocks an SM
		{MMA, Tile{128, 64, 32}, warps(64, 32, 4), training},  // 48 KiB, which any GPU grants
		{MMA, Tile{128, 256, 64}, warps(64, 64, 3), training}, // 144 KiB: the reuse that the A100's tensor cores need
		{MMA, Tile{256, 128, 32}, warps(64, 64, 3), nt},       // the same reuse in 72 KiB
		{MMA, Tile{64, 64, 64}, warps(32, 32, 5), nt},         // 80 KiB, for outputs too small to give 108 large tiles
		{MMA, Tile{16, 128, 64}, warps(16, 32, 5), nt},        // 90 KiB, for decoding: 16 is mma.sync's least M
		{FMA, Tile{128, 128, 8}, warps(32, 64, 4), training},  // full FP32, two blocks an SM
	},
	// A block may have 99 KiB, and an SM has 100.
	sm.SM86: {
		{MMA, Tile{128, 128, 32}, warps(64, 32, 5), training}, // 80 KiB: one block an SM, so eight warps hide latency
		{MMA, Tile{128, 64, 32}, warps(64, 32, 4), training},  // 48 KiB: two blocks an SM
		{MMA, Tile{128, 256, 32}, warps(64, 64, 3), nt},       // 72 KiB: the most reuse, as GDDR and a 6 MB L2 need
		{MMA, Tile{64, 64, 64}, warps(32, 32, 3), nt},         // 48 KiB, for small outputs
		{MMA, Tile{16, 128, 64}, warps(16, 32, 5), nt},        // 90 KiB, for decoding
		{FMA, Tile{128, 128, 8}, warps(32, 64, 4), training},  // full FP32, two blocks an SM
	},
	// A block may have 99 KiB here too. Higher clocks make a load take more cycles, so the pipelines are deeper.
	sm.SM89: {
		{MMA, Tile{128, 128, 32}, warps(64, 32, 6), training}, // 96 KiB: all that one block can have
		{MMA, Tile{128, 64, 32}, warps(64, 32, 4), training},  // 48 KiB: two blocks an SM
		{MMA, Tile{128, 256, 32}, warps(64, 64, 4), nt},       // 96 KiB: the most reuse
		{MMA, Tile{64, 64, 64}, warps(32, 32, 6), nt},         // 96 KiB, for outputs too small for up to 142 large tiles
		{MMA, Tile{16, 128, 64}, warps(16, 32, 5), nt},        // 90 KiB, for decoding
		{FMA, Tile{128, 128, 8}, warps(32, 64, 4), training},  // full FP32, two blocks an SM
	},
}

type row struct {
	template *Template
	tile     Tile
	tuning   Tuning
	layouts  int
}

// The layouts, as bits of a set. The letters say whether A and B are transposed.
const (
	nn = 1 << iota
	nt
	tn
	tt

	training = nt | nn | tn // a layer's output, and its two gradients
)

func cluster(m, n int) Tuning       { return Tuning{Cluster: Extent{m, n}} }
func warps(m, n, stages int) Tuning { return Tuning{Warp: Extent{m, n}, Stages: stages} }
