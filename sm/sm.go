// Package sm maps a GPU's compute capability to the tier of kernels that it runs.
package sm

import "fmt"

// Capability is a CUDA compute capability, such as 9.0 for an H100.
type Capability struct{ Major, Minor int }

// String returns the form "9.0".
func (c Capability) String() string { return fmt.Sprintf("%d.%d", c.Major, c.Minor) }

// Tier is a set of CUTLASS kernels built for one architecture. Its value is that architecture's
// number.
type Tier int

// The tiers.
const (
	Fallback Tier = 0  // no CUTLASS kernels: cuBLASLt and the SIMT kernel race alone
	SM90     Tier = 90 // Hopper: WGMMA and TMA
)

// String returns the form "sm90", or "fallback".
func (t Tier) String() string {
	if t == Fallback {
		return "fallback"
	}
	return fmt.Sprintf("sm%d", int(t))
}

// Tier returns the kernels that suit the capability.
func (c Capability) Tier() Tier {
	// WGMMA needs sm_90a code, which runs on 9.0 and on nothing later.
	if c == (Capability{9, 0}) {
		return SM90
	}
	return Fallback
}
