package skinny

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/gemm"
)

// As skinny.cu fixes them.
const (
	warpThreads = 32
	vectorBytes = 16
	step        = 64 // of K, by one warp
	// maxDepth leaves room to step past the end of K in 32 bits.
	maxDepth = math.MaxInt32 / 2
)

const (
	// maxSharedBytes is what a kernel may have without asking.
	maxSharedBytes = 48 << 10
	// maxWarps fill a multiprocessor's registers, whether in one block or in several.
	maxWarps, minWarps = 16, 4
	// tokensPerRow is how many tokens, read from the cache, cost as much as a row of weights from memory.
	tokensPerRow = 4
	// offeredTiles race without a search.
	offeredTiles = 3
)

// gpu is what the choices depend on.
type gpu struct {
	multiprocessors int
	pdl             bool
}

// choice is a kernel and how to launch it.
type choice struct {
	tile  tile
	warps int
	pdl   bool
}

func (c choice) String() string {
	name := fmt.Sprintf("%v_w%d", c.tile, c.warps)
	if c.pdl {
		name += candidates.OverlapSuffix
	}
	return name
}

func (c choice) sharedBytes() int { return c.warps * c.tile.tokens * c.tile.rows * gemm.F32.Size() }

// swapped reports whether B is the short operand.
func swapped(s gemm.Shape) bool { return s.N < s.M }

func blocks(s gemm.Shape, tile tile) int {
	return s.Batch * ceilDiv(max(s.M, s.N), tile.rows)
}

func ceilDiv(x, y int) int { return (x + y - 1) / y }

// whyUnsupported says why no kernel can run a shape, or returns "".
func whyUnsupported(s gemm.Shape) string {
	a, b, last := s.A(), s.B(), tiles[len(tiles)-1]
	switch {
	case min(s.M, s.N) > last.tokens:
		return fmt.Sprintf("it is for M or N up to %d", last.tokens)
	case s.TransA || !s.TransB:
		return "it is for the layout nt"
	case (s.K|a.LD|a.Stride|b.LD|b.Stride)*s.Type.Size()%vectorBytes != 0:
		return fmt.Sprintf("the rows of A and B do not start and end on multiples of %d bytes", vectorBytes)
	case s.K == 0 || s.K > maxDepth || blocks(s, tiles[0]) > math.MaxInt32:
		return "its dimensions are out of range"
	}
	return ""
}

// rankedTiles returns the tiles that suit a shape, sorted by how little the busiest multiprocessor has to read.
func (g gpu) rankedTiles(s gemm.Shape) []tile {
	if whyUnsupported(s) != "" {
		return nil
	}
	tokens := min(s.M, s.N)
	first := slices.IndexFunc(tiles, func(t tile) bool { return t.tokens >= tokens })
	all := slices.DeleteFunc(slices.Clone(tiles), func(t tile) bool { return t.tokens != tiles[first].tokens })
	reads := func(t tile) int { return g.waves(s, t) * (t.rows*tokensPerRow + tokens) }
	slices.SortStableFunc(all, func(a, b tile) int { return cmp.Compare(reads(a), reads(b)) })
	return all
}

func (g gpu) waves(s gemm.Shape, tile tile) int {
	return ceilDiv(blocks(s, tile), g.multiprocessors)
}

// sizes returns a tile's choices of warps. The first lets most of a multiprocessor's blocks run at once.
func (g gpu) sizes(s gemm.Shape, tile tile) (all []choice) {
	most := min(ceilDiv(s.K, step), maxSharedBytes/choice{tile: tile, warps: 1}.sharedBytes())
	fitting := maxWarps
	for fitting > minWarps && fitting*g.waves(s, tile) > maxWarps {
		fitting /= 2
	}
	for _, warps := range []int{fitting, maxWarps, maxWarps / 2, minWarps} {
		if c := (choice{tile: tile, warps: min(warps, most)}); !slices.Contains(all, c) {
			all = append(all, c)
		}
	}
	return all
}

// overlapped returns a plain choice with PDL, if the GPU has that.
func (g gpu) overlapped(c choice) []choice {
	if !g.pdl || c.pdl {
		return nil
	}
	return []choice{{c.tile, c.warps, true}}
}

// choices returns every way to run a shape.
func (g gpu) choices(s gemm.Shape) (all []choice) {
	for _, tile := range g.rankedTiles(s) {
		for _, c := range g.sizes(s, tile) {
			all = append(append(all, c), g.overlapped(c)...)
		}
	}
	return all
}

// offers returns the few choices from which a search starts.
func (g gpu) offers(s gemm.Shape) (all []choice) {
	ranked := g.rankedTiles(s)
	for _, tile := range ranked[:min(len(ranked), offeredTiles)] {
		all = append(all, g.sizes(s, tile)[0])
	}
	return all
}

// neighbours returns the plain choices that differ from one in their warps or their tile.
func (g gpu) neighbours(s gemm.Shape, c choice) []choice {
	all := g.sizes(s, c.tile)
	for _, tile := range g.rankedTiles(s) {
		if tile != c.tile {
			all = append(all, g.sizes(s, tile)[0])
		}
	}
	return slices.DeleteFunc(all, func(other choice) bool { return other == c })
}
