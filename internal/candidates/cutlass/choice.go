package cutlass

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"

	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/internal/kernels"
)

// These are the raster orders, in which a persistent kernel visits its tiles. They are the values of
// [kernels.Problem.Raster], and must agree with sm90.cuh.
const (
	rasterHeuristic = iota // CUTLASS chooses the order
	rasterAlongM
	rasterAlongN
)

// rasterSuffixes holds the part of a candidate's name that stands for each raster order.
var rasterSuffixes = []string{rasterHeuristic: "", rasterAlongM: "_alongm", rasterAlongN: "_alongn"}

// choice is a candidate in decoded form: a compiled kernel, and the options that it is launched with.
type choice struct {
	kernel  string // the kernel's name in the catalog
	splits  int    // the number of splits of K, or 1 for no split-K
	raster  int
	swizzle int // the tile scheduler's largest swizzle size, or 1 for no swizzle
	pdl     bool
}

// plainChoice returns the choice that launches a kernel with none of the options.
func plainChoice(k kernels.Kernel) choice {
	return choice{kernel: k.Name(), splits: 1, raster: rasterHeuristic, swizzle: 1}
}

// String returns the candidate's name, which has the form
//
//	kernel[_splitN][_alongm|_alongn][_swizzleN][_pdl]
func (c choice) String() string {
	name := c.kernel
	if c.splits > 1 {
		name += fmt.Sprint("_split", c.splits)
	}
	name += rasterSuffixes[c.raster]
	if c.swizzle > 1 {
		name += fmt.Sprint("_swizzle", c.swizzle)
	}
	if c.pdl {
		name += candidates.OverlapSuffix
	}
	return name
}

// namePattern splits a candidate's name into its parts. It matches every string, because each suffix is optional.
var namePattern = regexp.MustCompile(`(?s)^(.*?)(?:_split([1-9]\d{0,5}))?(_along[mn])?(?:_swizzle([248]))?(_pdl)?$`)

// parse is the inverse of [choice.String]. It never fails: a suffix that it does not recognize stays in the
// kernel's name, which then matches no kernel.
func parse(name string) choice {
	parts := namePattern.FindStringSubmatch(name)
	kernel, splits, raster, swizzle, pdl := parts[1], parts[2], parts[3], parts[4], parts[5]
	return choice{
		kernel:  kernel,
		splits:  numberOrOne(splits),
		raster:  slices.Index(rasterSuffixes, raster),
		swizzle: numberOrOne(swizzle),
		pdl:     pdl != "",
	}
}

// numberOrOne returns the value of some digits that [namePattern] matched, or 1 if there are none.
func numberOrOne(digits string) int {
	n, err := strconv.Atoi(digits)
	if err != nil {
		return 1
	}
	return n
}

// tileOrders returns c with each combination of a swizzle and an explicit raster order. Together they set the
// order in which a persistent kernel visits its tiles.
func (c choice) tileOrders() []choice {
	var all []choice
	for _, swizzle := range []int{1, 8, 4, 2} {
		for _, raster := range []int{rasterAlongM, rasterAlongN} {
			c.swizzle = swizzle
			c.raster = raster
			all = append(all, c)
		}
	}
	return all
}

// candidatesOf returns the candidate for each choice. A candidate needs no Params, because its name says
// everything.
func candidatesOf(choices ...choice) []candidates.Candidate {
	var all []candidates.Candidate
	for _, c := range choices {
		all = append(all, candidates.Candidate{Name: c.String()})
	}
	return all
}
