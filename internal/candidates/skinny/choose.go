package skinny

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/gemm"
)

// These constants must agree with skinny.cu.
const (
	warpThreads = 32
	vectorBytes = 16
	// stepK is the number of elements of K that one warp covers in one step of its loop.
	stepK = 64
	// maxK leaves a warp room to step past the end of K without overflowing 32 bits.
	maxK = math.MaxInt32 / 2
)

const (
	// maxSharedBytes is the shared memory that a block may have without opting in to more.
	maxSharedBytes = 48 << 10
	// maxWarps is the number of warps that fill an SM's registers, whether they are in one block or in several.
	maxWarps = 16
	// minWarps is the fewest warps that a block is given, unless K is too short to occupy that many.
	minWarps = 4
	// tokensPerRow is the number of tokens that can be read from the cache in the time that it takes to read one
	// row of weights from memory.
	tokensPerRow = 4
	// offeredTiles is the number of tiles that a race starts with. It reaches the others as neighbours.
	offeredTiles = 3
)

// gpu holds the properties of a GPU that the choices depend on.
type gpu struct {
	multiprocessors int
	pdl             bool // whether the kernels that were loaded support PDL
}

// choice is a candidate in decoded form: the tile that selects a kernel, and how to launch that kernel.
type choice struct {
	tile  tile
	warps int // in each block
	pdl   bool
}

// String returns the candidate's name, such as "8x32_w16_pdl".
func (c choice) String() string {
	name := fmt.Sprintf("%v_w%d", c.tile, c.warps)
	if c.pdl {
		name += candidates.OverlapSuffix
	}
	return name
}

// sharedBytes returns the shared memory of a block, which holds one FP32 tile of partial sums for each warp.
func (c choice) sharedBytes() int { return c.warps * c.tile.tokens * c.tile.rows * gemm.F32.Size() }

// swapped reports whether B, and not A, is the short operand.
func swapped(s gemm.Shape) bool { return s.N < s.M }

// blocks returns the number of thread blocks that a tile needs to cover the rows of the long operand.
func blocks(s gemm.Shape, t tile) int {
	return s.Batch * ceilDiv(max(s.M, s.N), t.rows)
}

func ceilDiv(x, y int) int { return (x + y - 1) / y }

// whyUnsupported returns the reason why no skinny kernel can run a shape, or "" if the shape is supported.
func whyUnsupported(s gemm.Shape) string {
	smallest, largest := tiles[0], tiles[len(tiles)-1]

	// The bitwise OR of some numbers is a multiple of a power of two only if all of them are.
	a, b := s.A(), s.B()
	rowsAligned := (s.K|a.LD|a.Stride|b.LD|b.Stride)*s.Type.Size()%vectorBytes == 0

	switch {
	case min(s.M, s.N) > largest.tokens:
		return fmt.Sprintf("it is for M or N up to %d", largest.tokens)
	case s.TransA || !s.TransB:
		return "it is for the layout nt"
	case !rowsAligned:
		return fmt.Sprintf("the rows of A and B do not start and end on multiples of %d bytes", vectorBytes)
	case s.K == 0 || s.K > maxK || blocks(s, smallest) > math.MaxInt32:
		return "its dimensions are out of range"
	}
	return ""
}

// rankedTiles returns the tiles that suit a shape, which are those with the fewest tokens that still hold its
// short side. The tile that gives the busiest SM the least to read comes first. An unsupported shape has no
// tiles.
func (g gpu) rankedTiles(s gemm.Shape) []tile {
	if whyUnsupported(s) != "" {
		return nil
	}

	tokens := min(s.M, s.N)
	firstToHold := slices.IndexFunc(tiles, func(t tile) bool { return t.tokens >= tokens })
	var suitable []tile
	for _, t := range tiles {
		if t.tokens == tiles[firstToHold].tokens {
			suitable = append(suitable, t)
		}
	}

	readCost := func(t tile) int { return g.blocksPerSM(s, t) * (t.rows*tokensPerRow + tokens) }
	slices.SortStableFunc(suitable, func(a, b tile) int { return cmp.Compare(readCost(a), readCost(b)) })
	return suitable
}

// blocksPerSM returns the number of blocks that the busiest SM runs.
func (g gpu) blocksPerSM(s gemm.Shape, t tile) int {
	return ceilDiv(blocks(s, t), g.multiprocessors)
}

// warpChoices returns a choice for each number of warps that is worth trying with a tile. The first is the
// preferred one, whose blocks are small enough for most of an SM's blocks to run at once.
func (g gpu) warpChoices(s gemm.Shape, t tile) []choice {
	preferred := maxWarps
	for preferred > minWarps && preferred*g.blocksPerSM(s, t) > maxWarps {
		preferred /= 2
	}

	// Each warp needs at least one step of K to work on, and its own part of the shared memory.
	sharedBytesPerWarp := choice{tile: t, warps: 1}.sharedBytes()
	limit := min(ceilDiv(s.K, stepK), maxSharedBytes/sharedBytesPerWarp)

	var all []choice
	for _, warps := range []int{preferred, maxWarps, maxWarps / 2, minWarps} {
		c := choice{tile: t, warps: min(warps, limit)}
		if !slices.Contains(all, c) {
			all = append(all, c)
		}
	}
	return all
}

// preferredChoice returns a tile with its preferred number of warps.
func (g gpu) preferredChoice(s gemm.Shape, t tile) choice { return g.warpChoices(s, t)[0] }

// withPDL returns the choice that launches c with PDL. It returns none if the GPU lacks PDL, or c uses it
// already.
func (g gpu) withPDL(c choice) []choice {
	if !g.pdl || c.pdl {
		return nil
	}
	c.pdl = true
	return []choice{c}
}

// choices returns every way to run a shape. A candidate can be built only if it is one of them.
func (g gpu) choices(s gemm.Shape) []choice {
	var all []choice
	for _, t := range g.rankedTiles(s) {
		for _, c := range g.warpChoices(s, t) {
			all = append(all, c)
			all = append(all, g.withPDL(c)...)
		}
	}
	return all
}

// offers returns the few choices that a race starts with: the best tiles, each with its preferred warps.
func (g gpu) offers(s gemm.Shape) []choice {
	ranked := g.rankedTiles(s)
	var all []choice
	for _, t := range ranked[:min(len(ranked), offeredTiles)] {
		all = append(all, g.preferredChoice(s, t))
	}
	return all
}

// neighbours returns the other choices with c's tile, and then the preferred choice of each other tile.
// None of them uses PDL.
func (g gpu) neighbours(s gemm.Shape, c choice) []choice {
	all := g.warpChoices(s, c.tile)
	for _, t := range g.rankedTiles(s) {
		if t != c.tile {
			all = append(all, g.preferredChoice(s, t))
		}
	}
	return slices.DeleteFunc(all, func(other choice) bool { return other == c })
}
