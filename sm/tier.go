package sm

import "fmt"

// Tier is a set of CUTLASS kernels, compiled for one GPU architecture and with tile sizes chosen for its chips.
// A Tier's value is the architecture's number, such as 90 for sm_90.
type Tier int

// These are the tiers. Later releases may add more, and may move a capability to a tier that suits it better.
const (
	Fallback Tier = 0  // no CUTLASS kernels: only cuBLASLt and the plain SIMT kernel are candidates
	SM80     Tier = 80 // the A100, and every later GPU that has no tier of its own
	SM86     Tier = 86 // the other Ampere chips
	SM89     Tier = 89 // Ada
	SM90     Tier = 90 // Hopper
)

// portable has an entry for every tier that has kernels. The value is true if the kernels also run on later
// GPUs, through PTX. Hopper's WGMMA instructions need sm_90a code, which runs only on compute capability 9.0.
var portable = map[Tier]bool{SM80: true, SM86: true, SM89: true, SM90: false}

// Portable reports whether the tier's kernels also run on GPUs newer than the tier's own architecture.
func (t Tier) Portable() bool { return portable[t] }

// Arch returns nvcc's name for the tier's architecture, such as "sm_86" or "sm_90a". For [Fallback], it
// returns "".
func (t Tier) Arch() string {
	switch {
	case t == Fallback:
		return ""
	case t.Portable():
		return fmt.Sprintf("sm_%d", int(t))
	}
	return fmt.Sprintf("sm_%da", int(t))
}

// String returns the tier's name, such as "sm90" or "fallback".
func (t Tier) String() string {
	if t == Fallback {
		return "fallback"
	}
	return fmt.Sprintf("sm%d", int(t))
}

// Tier returns the tier that suits GPUs of this capability. That is the architecture's own tier if it has one,
// [SM80] for any other capability from 8.0, and [Fallback] for older GPUs.
func (c Capability) Tier() Tier {
	own := Tier(10*c.Major + c.Minor)
	for _, t := range []Tier{own, SM80} {
		if c.Runs(t) {
			return t
		}
	}
	return Fallback
}

// Runs reports whether the kernels of tier t can run on GPUs of this capability, even if another tier suits
// those GPUs better.
func (c Capability) Runs(t Tier) bool {
	runsOnLater, known := portable[t]
	if !known {
		return false
	}

	target := Capability{Major: int(t) / 10, Minor: int(t) % 10}
	if runsOnLater {
		return c.AtLeast(target.Major, target.Minor)
	}
	return c == target
}
