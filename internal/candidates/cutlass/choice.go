package cutlass

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"

	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/internal/kernels"
)

// rasters are the suffixes of kernels.Problem.Raster's values.
var rasters = []string{"", "_alongm", "_alongn"}

// choice is a kernel, and what is decided for it at run time.
type choice struct {
	kernel                  string
	splits, raster, swizzle int
	pdl                     bool
}

func plain(k kernels.Kernel) choice { return choice{kernel: k.Name(), splits: 1, swizzle: 1} }

func (c choice) String() string {
	name := c.kernel
	if c.splits > 1 {
		name += fmt.Sprint("_split", c.splits)
	}
	if name += rasters[c.raster]; c.swizzle > 1 {
		name += fmt.Sprint("_swizzle", c.swizzle)
	}
	if c.pdl {
		name += candidates.OverlapSuffix
	}
	return name
}

var spelling = regexp.MustCompile(`(?s)^(.*?)(?:_split([1-9]\d{0,5}))?(_along[mn])?(?:_swizzle([248]))?(_pdl)?$`)

// parse is the inverse of String. Whatever it does not know stays in the kernel's name.
func parse(name string) choice {
	parts := spelling.FindStringSubmatch(name)
	count := func(text string) int { n, _ := strconv.Atoi(text); return max(n, 1) } // the text is digits, or empty
	return choice{parts[1], count(parts[2]), slices.Index(rasters, parts[3]), count(parts[4]), parts[5] != ""}
}

// reordered returns the orders in which a persistent kernel can take its tiles.
func (c choice) reordered() (all []choice) {
	for _, c.swizzle = range []int{1, 8, 4, 2} {
		for c.raster = 1; c.raster < len(rasters); c.raster++ {
			all = append(all, c)
		}
	}
	return all
}

func candidatesOf(choices ...choice) (all []candidates.Candidate) {
	for _, c := range choices {
		all = append(all, candidates.Candidate{Name: c.String()})
	}
	return all
}
