// Package sm maps a GPU's compute capability to the tier of kernels that it runs, and to what its
// hardware offers.
package sm

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/gemmtune/gemmtune/gemm"
)

// Capability is a CUDA compute capability, such as 9.0 for an H100.
type Capability struct{ Major, Minor int }

// String returns the form "9.0".
func (c Capability) String() string { return fmt.Sprintf("%d.%d", c.Major, c.Minor) }

// A major version of 50 or more is taken to be a mistake, such as 860 for 8.6.
var spelling = regexp.MustCompile(`^(?:sm_?)?([1-4]\d|[1-9])\.?(\d)[af]?$`)

// Parse reads a capability written as "8.6", "86" or "sm_86".
func Parse(text string) (Capability, error) {
	match := spelling.FindStringSubmatch(strings.ToLower(text))
	if match == nil {
		return Capability{}, fmt.Errorf("%q is no compute capability, such as 86 or 8.6", text)
	}
	major, _ := strconv.Atoi(match[1]) // the pattern admits only digits
	minor, _ := strconv.Atoi(match[2])
	return Capability{major, minor}, nil
}

// AtLeast reports whether the capability is that one or a later one.
func (c Capability) AtLeast(major, minor int) bool {
	return cmp.Or(cmp.Compare(c.Major, major), cmp.Compare(c.Minor, minor)) >= 0
}

// Supported reports whether any of this module's kernels run on the capability.
func (c Capability) Supported() bool { return c.AtLeast(5, 0) }

// HasTensorCores reports whether the capability's tensor cores multiply a type.
func (c Capability) HasTensorCores(t gemm.Type) bool {
	switch t {
	case gemm.F16:
		return c.AtLeast(7, 0)
	case gemm.BF16, gemm.TF32:
		return c.AtLeast(8, 0)
	default:
		return false
	}
}

// SharedBytes returns the most shared memory that a block may have, as NVIDIA documents it.
// For a capability that is not known, it assumes the least of any since Ampere.
// An engine does not use this: it asks the driver.
func (c Capability) SharedBytes() int {
	const kiB = 1 << 10
	switch c {
	case Capability{7, 0}, Capability{7, 2}:
		return 96 * kiB
	case Capability{7, 5}:
		return 64 * kiB
	case Capability{8, 0}, Capability{8, 7}:
		return 163 * kiB
	case Capability{9, 0}, Capability{10, 0}, Capability{10, 3}, Capability{11, 0}:
		return 227 * kiB
	}
	if c.AtLeast(8, 0) {
		return 99 * kiB
	}
	return 48 * kiB
}
