package hopper

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/conformance"
	"github.com/gemmtune/gemmtune/internal/routing"
	"github.com/gemmtune/gemmtune/internal/testkit"
)

const h100SMs = 132

func parse(t testing.TB, key string) gemm.Shape {
	t.Helper()
	shape, err := gemm.Parse(key)
	testkit.OK(t, err)
	return shape.Canonical()
}

func TestAnUnsupportedShapeIsDeclinedWithItsReason(t *testing.T) {
	for key, reason := range map[string]string{
		"16x64x128:e4m3:nn":                                   "layout nt",
		"16x64x128:e4m3:tt":                                   "layout nt",
		"16x64x0:e4m3:nt":                                     "out of range",
		"1073741824x64x128:e4m3:nt":                           "out of range",
		"1x1x16:e4m3:nt:batch=1073741824":                     "out of range",
		"16x64x120:e4m3:nt":                                   "multiples of 16 bytes",
		"16x64x128:e4m3:nt:batch=2:stride_b=8200":             "multiples of 16 bytes",
		"1x64x128:e4m3:nt:batch=2:stride_a=1099511627776":     "too far apart",
		"16x63x120:e4m3:nt:lda=128:ldb=128:scale_b=128x128":   "",
		"16x64x128:e5m2:nt:batch=2:stride_a=broadcast:ldc=65": "",
		"16x64x128:e4m3:nn:groups=2":                          "FP8 only in the layout nt",
		"16x60x128:bf16:nn:groups=2":                          "multiples of 16 bytes",
		"16x64x128:bf16:nn:groups=2":                          "",
		"16x64x123:f16:tn:groups=2":                           "",
	} {
		shape := parse(t, key)
		got := whyUnsupported(shape)
		if !strings.Contains(got, reason) || (reason == "") != (len(rankedChoices(shape, h100SMs)) > 0) {
			t.Errorf("%s: the reason is %q, want %q", key, got, reason)
		}
	}
}

func TestEveryChoiceHasItsOwnNameAndALaunchThatTheKernelCanRun(t *testing.T) {
	for _, shape := range append(conformance.Shapes(), conformance.LargeShapes()...) {
		shape = shape.Canonical()
		names := map[string]bool{}
		for _, c := range rankedChoices(shape, h100SMs) {
			grid := c.grid(shape, h100SMs)
			clusters := grid.Blocks / grid.Cluster
			_, _, jobs := c.jobs(shape)
			for rule, holds := range map[string]bool{
				"the name is new":                    !names[c.String()],
				"every Hopper can run the cluster":   grid.Cluster <= maxClusterSize,
				"every cluster has a job":            clusters <= jobs,
				"a cluster that splits K has one":    c.splits == 1 || clusters == jobs,
				"every split has a slice":            c.splits <= slicesOf(shape),
				"a cluster splits K or multicasts":   c.splits == 1 || c.multicast == noMulticast,
				"half a shared tile is whole 8 rows": c.multicast == noMulticast || (c.tile.tokens|c.tile.weights)%16 == 0,
			} {
				if !holds {
					t.Fatalf("%v, %v: it is not so that %s", shape, c, rule)
				}
			}
			names[c.String()] = true
		}
	}
}

func TestTheFirstOfferKeepsMostSMsBusyAndWastesLittle(t *testing.T) {
	for _, tokens := range []int{1, 16, 40, 128, 1000, 8192} {
		for _, layer := range [][2]int{{2560, 6144}, {5120, 5120}, {27648, 5120}} {
			shape := parse(t, fmt.Sprintf("%dx%dx%d:e4m3:nt", tokens, layer[0], layer[1]))
			first := rankedChoices(shape, h100SMs)[0]
			computedTokens := ceilDiv(tokens, first.tile.tokens) * first.tile.tokens
			if blocks := first.grid(shape, h100SMs).Blocks; blocks < h100SMs/2 || computedTokens > 2*max(tokens, 8) {
				t.Errorf("%v gets %v, with %d blocks", shape, first, blocks)
			}
		}
	}
}

func TestTheGridOfAGroupedShapeCoversEveryRouting(t *testing.T) {
	for _, key := range []string{"5x64x64:groups=8", "1000x64x64:groups=3", "1153x64x64:groups=128"} {
		shape := parse(t, key+":nt")
		// The most tiles are needed when every group but the last has a single row.
		singles := slices.Repeat([]int{1}, min(shape.M, shape.Groups))
		singles[len(singles)-1] += shape.M - len(singles)

		for _, c := range allChoices(shape) {
			_, ofWeights := c.sharers()
			rowsOfJobs := func(ends routing.Ends) (total int) {
				for _, size := range ends.Sizes() {
					total += ceilDiv(size, c.tile.tokens*ofWeights)
				}
				return total
			}
			alongM, _, _ := c.jobs(shape)
			if most := rowsOfJobs(routing.FromSizes(singles)); alongM != most {
				t.Errorf("%v, %v: the grid has %d rows of jobs, and the worst routing %d", shape, c, alongM, most)
			}
			for _, ends := range append(routing.Typical(shape), routing.Awkward(shape)...) {
				if rowsOfJobs(ends) > alongM {
					t.Errorf("%v, %v: the routing %v needs over %d rows of jobs", shape, c, ends, alongM)
				}
			}
		}
	}
}

func TestAGroupedShapesFirstTileSuitsTheRowsOfAGroupAndNotOfThemAll(t *testing.T) {
	for key, tokens := range map[string][2]int{
		"512x2560x3072:groups=160": {8, 16}, "81920x2560x3072:groups=160": {128, 256},
	} {
		for _, elementType := range []string{"bf16", "e4m3"} {
			shape := parse(t, key+":nt:"+elementType)
			if first := rankedChoices(shape, h100SMs)[0]; first.tile.tokens < tokens[0] || first.tile.tokens > tokens[1] {
				t.Errorf("%v gets %v", shape, first)
			}
		}
	}
}

func TestASearchTriesItsOwnTileFirstAndThenTheModelsBest(t *testing.T) {
	ranked := rankedChoices(parse(t, "200x1000x2048:e4m3:nt"), h100SMs)
	last := ranked[len(ranked)-1]
	withPDL := last
	withPDL.pdl = true

	next := neighbours(ranked, withPDL)
	firstOther := slices.IndexFunc(next, func(c choice) bool { return c.tile != last.tile })
	otherLaunches := len(choicesOf(last.tile, parse(t, "200x1000x2048:e4m3:nt"))) - 1
	if firstOther != otherLaunches || next[firstOther] != ranked[0] || slices.Contains(next, last) {
		t.Errorf("the neighbours of %v are %v", withPDL, next)
	}
}

func TestTMAStoresOnlyAPlainAlignedSixteenBitC(t *testing.T) {
	large := choice{tile: tiles[len(tiles)-1], splits: 1, blocksPerSM: 1}
	for options, want := range map[string]bool{
		"256x16:out=f16": true, "256x16:epilogue=bias_relu": true, "256x16:epilogue=swiglu": true,
		"256x16:out=f32": false, "248x16:epilogue=swiglu": false, "256x16:ldc=260": false, "250x16:ldc=256": false,
	} {
		shape := parse(t, "256x"+options+":e4m3:nt")
		for _, beta := range []float32{0, 1} {
			p := newArguments(shape, large)
			tensors := p.bind(new(device.Operands{}.Scaled(1, beta)))
			if hasMap := len(tensors) == len(p.maps); p.cMapped != want || hasMap != want {
				t.Errorf("%v, beta %g: cMapped is %t, with %d tensors", shape, beta, p.cMapped, len(tensors))
			}
		}
	}
}
