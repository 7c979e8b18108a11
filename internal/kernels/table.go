package kernels

import "github.com/gemmtune/gemmtune/sm"

// table lists every CUTLASS kernel. A row is built in each of its layouts, for each type that its
// template takes. Most are for "nt", the layout of a linear layer.
//
// The first row for a type and layout is the general kernel: the default where cuBLASLt is missing.
// A pipeline of 16-bit tiles takes stages·(M+N)·K·2 bytes of shared memory.
var table = map[sm.Tier][]row{
	// 227 KiB a block, which each pipeline fills.
	sm.SM90: {
		{PingPong, Tile{128, 128, 64}, cluster(2, 1), training},    // hides the epilogue, which a short K exposes
		{Cooperative, Tile{128, 256, 64}, cluster(2, 1), training}, // the most reuse that the registers allow
		{Cooperative, Tile{256, 128, 64}, cluster(1, 2), training}, // the same, for a tall output
		{Cooperative, Tile{128, 192, 64}, cluster(2, 1), training}, // for sizes that end 256-wide tiles in a part wave
		{PingPong, Tile{64, 128, 64}, cluster(1, 1), training},     // for outputs too small to give 132 large tiles
		{PingPong, Tile{128, 64, 64}, cluster(1, 1), nt | nn},      // an attention head is 64 wide
		{StreamK, Tile{128, 128, 64}, cluster(1, 1), training},     // weight gradients have few tiles and a long K
		{StreamK, Tile{128, 256, 64}, cluster(2, 1), nn | tn},      // and with the most reuse
		{PingPong, Tile{128, 96, 64}, cluster(2, 1), nt},           // for a few hundred tokens, and widths that are multiples of 3
		{PingPong, Tile{64, 48, 128}, cluster(1, 2), nt},           // the same for 64 tokens: narrow enough to fill the GPU
		{PingPong, Tile{64, 16, 256}, swapped, nt},                 // decoding streams weights: deep steps keep TMA busy
		{PingPong, Tile{64, 32, 256}, swapped, nt},                 // the same, to read them once for 32 tokens
		{PingPong, Tile{64, 64, 128}, swapped, nt},                 // and for 64
		{FMA, Tile{128, 128, 8}, warps(32, 64, 4), training},       // 64 sums a thread leave room for two blocks
		{FMA, Tile{256, 128, 8}, warps(64, 64, 4), training},       // 128 sums a thread need the fewest shared loads
	},
	// 163 KiB a block. Later GPUs with less use this tier too, so most of it fits 99 KiB.
	sm.SM80: {
		{MMA, Tile{128, 128, 32}, warps(64, 64, 4), training}, // 64 KiB: two blocks a multiprocessor
		{MMA, Tile{128, 64, 32}, warps(64, 32, 4), training},  // 48 KiB, which any GPU grants
		{MMA, Tile{128, 256, 64}, warps(64, 64, 3), training}, // 144 KiB: the reuse that the A100's tensor cores need
		{MMA, Tile{256, 128, 32}, warps(64, 64, 3), nt},       // that reuse in 72 KiB
		{MMA, Tile{64, 64, 64}, warps(32, 32, 5), nt},         // 80 KiB, for outputs too small to give 108 large tiles
		{MMA, Tile{16, 128, 64}, warps(16, 32, 5), nt},        // 90 KiB, for decoding: mma.sync's least M
		{FMA, Tile{128, 128, 8}, warps(32, 64, 4), training},  // full FP32, two blocks a multiprocessor
	},
	// 99 KiB a block, of 100 a multiprocessor.
	sm.SM86: {
		{MMA, Tile{128, 128, 32}, warps(64, 32, 5), training}, // 80 KiB: a lone block, so eight warps hide latency
		{MMA, Tile{128, 64, 32}, warps(64, 32, 4), training},  // 48 KiB: two blocks a multiprocessor
		{MMA, Tile{128, 256, 32}, warps(64, 64, 3), nt},       // 72 KiB: the most reuse, as GDDR and a 6 MB L2 need
		{MMA, Tile{64, 64, 64}, warps(32, 32, 3), nt},         // 48 KiB, for small outputs
		{MMA, Tile{16, 128, 64}, warps(16, 32, 5), nt},        // 90 KiB, for decoding
		{FMA, Tile{128, 128, 8}, warps(32, 64, 4), training},  // full FP32, two blocks a multiprocessor
	},
	// 99 KiB a block too. Higher clocks make a load take more cycles, so the pipelines are deeper.
	sm.SM89: {
		{MMA, Tile{128, 128, 32}, warps(64, 32, 6), training}, // 96 KiB: all that a lone block can have
		{MMA, Tile{128, 64, 32}, warps(64, 32, 4), training},  // 48 KiB: two blocks a multiprocessor
		{MMA, Tile{128, 256, 32}, warps(64, 64, 4), nt},       // 96 KiB: the most reuse
		{MMA, Tile{64, 64, 64}, warps(32, 32, 6), nt},         // 96 KiB, for outputs too small for up to 142 large tiles
		{MMA, Tile{16, 128, 64}, warps(16, 32, 5), nt},        // 90 KiB, for decoding
		{FMA, Tile{128, 128, 8}, warps(32, 64, 4), training},  // full FP32, two blocks a multiprocessor
	},
}

type row struct {
	template *Template
	tile     Tile
	tuning   Tuning
	layouts  int
}

// Layouts, as bits: whether A and B are transposed.
const (
	nn = 1 << iota
	nt
	tn
	tt

	training = nt | nn | tn // a layer's output, and its two gradients
)

var swapped = Tuning{Cluster: Extent{1, 1}, Swapped: true}

func cluster(m, n int) Tuning       { return Tuning{Cluster: Extent{m, n}} }
func warps(m, n, stages int) Tuning { return Tuning{Warp: Extent{m, n}, Stages: stages} }
