package sm

import "fmt"

// Tier is a set of CUTLASS kernels, compiled for one architecture and shaped for its chips.
// Its value is that architecture's number.
type Tier int

// The tiers. Later releases may add more, and move a capability to one that suits it better.
const (
	Fallback Tier = 0  // no CUTLASS kernels: cuBLASLt and the SIMT kernel race alone
	SM80     Tier = 80 // the A100, and every later GPU that has no tier of its own
	SM86     Tier = 86 // the other Ampere chips
	SM89     Tier = 89 // Ada
	SM90     Tier = 90 // Hopper
)

// portable lists the tiers, and says which also run on later GPUs, through PTX. Hopper's WGMMA
// needs sm_90a code, which runs on 9.0 alone.
var portable = map[Tier]bool{SM80: true, SM86: true, SM89: true, SM90: false}

// Portable reports whether the tier also runs on GPUs later than its own.
func (t Tier) Portable() bool { return portable[t] }

// Arch returns nvcc's name for the tier's architecture, such as "sm_86" or "sm_90a".
func (t Tier) Arch() string {
	switch {
	case t == Fallback:
		return ""
	case t.Portable():
		return fmt.Sprintf("sm_%d", int(t))
	}
	return fmt.Sprintf("sm_%da", int(t))
}

// String returns the form "sm90", or "fallback".
func (t Tier) String() string {
	if t == Fallback {
		return "fallback"
	}
	return fmt.Sprintf("sm%d", int(t))
}

// Tier returns the kernels that suit the capability.
func (c Capability) Tier() Tier {
	for _, t := range []Tier{Tier(10*c.Major + c.Minor), SM80} {
		if c.Runs(t) {
			return t
		}
	}
	return Fallback
}

// Runs reports whether a tier's code runs on the capability, whether or not it suits it.
func (c Capability) Runs(t Tier) bool {
	later, known := portable[t]
	own := Capability{int(t) / 10, int(t) % 10}
	return known && (c == own || later && c.AtLeast(own.Major, own.Minor))
}
