package hopper

import (
	"cmp"
	"fmt"
	"math"
	"math/bits"
	"slices"

	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/cuda"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/kernels"
)

const (
	// vectorBytes is the alignment that TMA needs of an operand, of its rows and of its matrices.
	vectorBytes = 16
	// maxStrideBytes is the limit of a tensor map's strides.
	maxStrideBytes = 1 << 40
	// maxSize leaves the kernel room to step past the end of a dimension without overflowing 32 bits.
	maxSize = 1 << 29

	// An SM has sharedBytesPerSM of shared memory, of which the driver keeps reservedBytesPerBlock for each block.
	sharedBytesPerSM      = 228 << 10
	reservedBytesPerBlock = 1 << 10
	maxSharedBytes        = sharedBytesPerSM - reservedBytesPerBlock

	// scaleBlock is how many weights share a block's scale.
	scaleBlock = 128

	// offeredTiles is the number of tiles that a race starts with. Its search goes on to those that the model ranks next.
	offeredTiles = 6
)

// multicast is the operand whose tile the two blocks of a cluster share. It mirrors the enum in src/params.cuh.
type multicast uint8

const (
	noMulticast multicast = iota
	multicastTokens
	multicastWeights
)

// choice is a candidate in decoded form: the tile that selects a kernel, and how to launch that kernel.
type choice struct {
	tile *tile
	// splits is the number of blocks in a cluster that share K. It is a power of two, and is 1 under multicast.
	splits    int
	multicast multicast
	// blocksPerSM divides an SM's shared memory, and so decides how many stages a block has.
	blocksPerSM int
	pdl         bool
}

// String returns the candidate's name, such as "16x64_b2_split4" or "256x128_b1_multicasta_pdl".
func (c choice) String() string {
	name := fmt.Sprintf("%v_b%d", c.tile, c.blocksPerSM)
	if c.splits > 1 {
		name += fmt.Sprintf("_split%d", c.splits)
	}
	name += [...]string{multicastTokens: "_multicasta", multicastWeights: "_multicastb"}[c.multicast]
	if c.pdl {
		name += candidates.OverlapSuffix
	}
	return name
}

// sharers returns how many blocks share each tile of the tokens, and of the weights.
func (c choice) sharers() (ofTokens, ofWeights int) {
	switch c.multicast {
	case multicastTokens:
		return 2, 1
	case multicastWeights:
		return 1, 2
	default:
		return 1, 1
	}
}

func (c choice) clusterSize() int {
	ofTokens, ofWeights := c.sharers()
	return c.splits * ofTokens * ofWeights
}

// jobs returns how many jobs cover a shape: along M, along N, and in the whole batch. A job is what one cluster
// computes at a time. If groups divide M, these are the most that any routing can need.
func (c choice) jobs(s gemm.Shape) (alongM, alongN, total int) {
	ofTokens, ofWeights := c.sharers()
	alongM = ceilDiv(s.M, c.tile.tokens*ofWeights)
	if groupsDivideM(s) {
		alongM = kernels.MostRowTiles(s, c.tile.tokens*ofWeights)
	}
	alongN = ceilDiv(s.N, c.tile.weights*ofTokens) // for SwiGLU, both are twice those of C
	return alongM, alongN, s.C().Batch * alongM * alongN
}

// grid returns the launch of a shape. Under split-K each cluster has at most one job. Otherwise there are only as many
// clusters as can run at once, and each takes several jobs.
func (c choice) grid(s gemm.Shape, multiprocessors int) cuda.Grid {
	_, _, clusters := c.jobs(s)
	if c.splits == 1 {
		clusters = min(clusters, max(multiprocessors*c.blocksPerSM/c.clusterSize(), 1))
	}
	return cuda.Grid{
		Blocks:      clusters * c.clusterSize(),
		Threads:     c.tile.threads(),
		SharedBytes: sharedBytesPerSM/c.blocksPerSM - reservedBytesPerBlock,
		Cluster:     c.clusterSize(),
		PDL:         c.pdl,
	}
}

func slicesOf(s gemm.Shape) int { return ceilDiv(s.K*s.Type.Size(), sliceBytes) }

func ceilDiv(x, y int) int { return (x + y - 1) / y }

// whyUnsupported returns the reason why no kernel of the family can run a shape, or "" if the shape is supported.
func whyUnsupported(s gemm.Shape) string {
	s = interleave(s)
	// No choice has more blocks than the smallest tile under the most splits.
	mostBlocks := float64(s.C().Batch) * float64(ceilDiv(s.M, 8)+s.Groups) * float64(ceilDiv(s.N, 32)) * maxClusterSize
	switch {
	case (s.Groups == 0 || s.Epilogue.Gated()) && (s.TransA || !s.TransB) && !isInterleaved(s):
		return fmt.Sprintf("it is for the layout nt, and for nn if A is unaligned, M is a multiple of %d and K is over %d",
			leastInterleaved, sliceRows)
	case !formOf(s).takes(typesOf(s)):
		return "it takes FP8 only in the layout nt, and E5M2 only without SwiGLU"
	case !slices.ContainsFunc(tiles, func(t *tile) bool { return t.suits(s) }):
		return "the up projection starts at a row that no tile's scales can follow"
	case s.K == 0 || max(s.M, s.N, s.K, s.Groups*s.N) > maxSize || mostBlocks > math.MaxInt32:
		return "its dimensions are out of range"
	case !fitsTMA(s.A()) && !isInterleaved(s) || !fitsTMA(s.B()):
		return fmt.Sprintf("the rows of A and B do not start on multiples of %d bytes, or are too far apart", vectorBytes)
	}
	return ""
}

// suits reports whether a tile has a kernel for a shape.
func (t *tile) suits(s gemm.Shape) bool {
	f := formOf(s)
	// A strip of the up projection must not straddle two blocks of scales.
	stripWeights := largestPowerOfTwoIn(t.outputs(f), scaleBlock)
	straddles := f.gated && s.ScaleB == gemm.Block128x128 && s.C().Cols%stripWeights != 0
	return t.has(f, typesOf(s)) && !straddles
}

// largestPowerOfTwoIn returns the largest power of two that divides n, up to a limit that is itself one.
func largestPowerOfTwoIn(n, limit int) int { return 1 << bits.TrailingZeros(uint(n|limit)) }

// fitsTMA reports whether a tensor map can describe a layout.
func fitsTMA(l gemm.Layout) bool {
	rowBytes, strideBytes := l.LD*l.Type.Size(), l.Stride*l.Type.Size()
	aligned := rowBytes%vectorBytes == 0 && strideBytes%vectorBytes == 0
	return aligned && max(l.Rows*rowBytes, strideBytes) < maxStrideBytes
}

// choicesOf returns every way to run a supported shape on one tile, without PDL.
func choicesOf(t *tile, s gemm.Shape) []choice {
	f, maxSplits := formOf(s), min(t.maxSplits(), slicesOf(s))
	if s.GroupsDivideK() {
		maxSplits = 1 // the groups have split K already
	}
	var all []choice
	for blocksPerSM := 1; blocksPerSM <= t.blocksPerSM; blocksPerSM++ {
		plain := choice{tile: t, splits: 1, blocksPerSM: blocksPerSM}
		all = append(all, plain)

		split := plain
		for split.splits = 2; split.splits <= maxSplits; split.splits *= 2 {
			all = append(all, split)
		}

		// Few tokens are too small a part of the traffic to be worth sharing.
		shared := plain
		if !t.swapped() && !f.tokensTransposed && s.N > t.weights {
			shared.multicast = multicastTokens
			all = append(all, shared)
		}
		if !t.swapped() && !f.weightsTransposed && s.M > t.tokens {
			shared.multicast = multicastWeights
			all = append(all, shared)
		}
	}
	return all
}

// allChoices returns every way to run a shape without PDL.
func allChoices(s gemm.Shape) []choice {
	if whyUnsupported(s) != "" {
		return nil
	}
	s = interleave(s)
	var all []choice
	for _, t := range tiles {
		if t.suits(s) {
			all = append(all, choicesOf(t, s)...)
		}
	}
	return all
}

// rankedChoices is like [allChoices], with the fastest by the model first.
func rankedChoices(s gemm.Shape, multiprocessors int) []choice {
	all := allChoices(s)
	w := newWork(interleave(s))
	cycles := make(map[choice]float64, len(all))
	for _, c := range all {
		cycles[c] = c.cycles(w, multiprocessors)
	}
	slices.SortStableFunc(all, func(a, b choice) int { return cmp.Compare(cycles[a], cycles[b]) })
	return all
}

// bestOfEachTile returns the first choice that has each tile, in their order.
func bestOfEachTile(ranked []choice) []choice {
	var bests []choice
	for _, c := range ranked {
		if !slices.ContainsFunc(bests, func(best choice) bool { return best.tile == c.tile }) {
			bests = append(bests, c)
		}
	}
	return bests
}

// neighbours returns the other choices with c's tile, and then those with other tiles.
func neighbours(ranked []choice, c choice) []choice {
	c.pdl = false
	sameTile := slices.DeleteFunc(slices.Clone(ranked), func(other choice) bool { return other.tile != c.tile || other == c })
	otherTiles := slices.DeleteFunc(slices.Clone(ranked), func(other choice) bool { return other.tile == c.tile })
	return append(sameTile, otherTiles...)
}
