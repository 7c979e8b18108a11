// Package family defines how a family of candidates describes itself to the registry.
//
// Each built-in family is one package that exports a [Spec], and one row in package registry.
package family

import (
	"errors"

	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/cuda"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/kernels"
	"github.com/gemmtune/gemmtune/sm"
)

// Spec is everything that the engine, the command and the pack's builder know about a family.
// Only Open needs a device. Name, Accepts and Open are required, and so is Version unless the family is a library.
type Spec struct {
	// Name is stored in decisions, so it never changes.
	Name string
	// Host says that the family runs on the host device, and AnyDevice that it runs on GPUs too. All others run only
	// on GPUs.
	Host, AnyDevice bool
	// OnlyOn, if not zero, is the one compute capability that the family is for. Other GPUs do not miss it.
	OnlyOn sm.Capability
	// Fallback marks the one family of a device that runs every valid shape at any alignment.
	Fallback bool
	// Reusable says that a candidate is right on every shape for which it builds. A candidate that won for one
	// shape may then run a nearby shape, without being checked on it.
	Reusable bool
	// SingleLaunch says that each of the family's kernels that needs no workspace does nothing but make one call of
	// [cuda.Kernel.Launch].
	SingleLaunch bool

	// Accepts lists the kinds of shape that the family understands. It is never given any other kind.
	Accepts Accepts
	// DeclinesSilently keeps the family out of the records of the other kinds, for which nobody would miss it.
	DeclinesSilently bool
	// Supports reports whether the family has a kernel for a shape that it accepts. If Supports is nil, it has
	// one for every such shape. Only a family that supports a shape can make the shape's decision stale.
	// Supports decides nothing else, so Offer must decline the same shapes. A conformance test checks that it does.
	Supports func(Target, gemm.Shape) bool
	// InnerShapes is set by a family that wraps the kernels of others. It returns the shapes on which those
	// kernels would run, so that their families count as supporting the outer shape too.
	InnerShapes func(Target, gemm.Shape) []gemm.Shape

	// ReferenceOrder, if not nil, returns the [Traits.Order] in which the family can sum a shape whatever its M, batch
	// and strides, or "". Under batch invariance, the first family that has one sets the shape's bits.
	// A family that wraps others gets their order for its inner shape from earlier.
	ReferenceOrder func(target Target, shape gemm.Shape, earlier OrderFunc) string

	// TensorCores lists the input types that the family multiplies on tensor cores, in the shapes that it supports
	// and on a GPU that has tensor cores for them.
	TensorCores []gemm.Type

	// Version returns the version of the family's kernels on a target, or an error if it has none there.
	// It is nil if the version is that of a library on the machine: see [Provider.LibraryVersion].
	Version func(Target) (string, error)
	// Unchanged is for a family whose kernels have several versions. It reports whether those that concern a
	// shape are the same as they were in an earlier version of the whole family.
	Unchanged func(target Target, shape gemm.Shape, earlier string) bool
	// Loads is for a family that has only some of its kernels on some platforms. It reports whether a target can load
	// a stored candidate.
	Loads func(target Target, name string) bool

	// Open loads the family on a device. The engine goes on without a family that fails to open, unless that
	// family is the fallback or Required returns true.
	Open     func(Config) (Provider, error)
	Required func(Config) bool
	// Warning, if not empty, is logged when the engine goes on without the family.
	Warning string

	// Traits decodes the name of one of the family's candidates. No other package looks inside a name.
	Traits func(name string) Traits
	// Kernels lists the compiled kernels that a compute capability gets, or all of them for the zero one.
	Kernels func(sm.Capability) ([]Kernel, error)
	// Recipes returns how to build the family's files of the kernel pack.
	Recipes func() []kernels.Recipe
}

// OrderFunc returns a shape's reference order, or "" if it has none.
type OrderFunc func(gemm.Shape) string

// Plainest returns a shape with the same N, K, types, layout and epilogue, and with nothing else that could keep a
// kernel from running it. It stands for all the shapes that must share a reference order.
func Plainest(s gemm.Shape) gemm.Shape {
	const alignedRows = 16
	s.M, s.Batch, s.Groups = alignedRows, 1, min(s.Groups, 1)
	s.LDA, s.LDB, s.LDC = 0, 0, 0
	s.StrideA, s.StrideB, s.StrideC = 0, 0, 0
	return s.Canonical()
}

// IsFor reports whether the family is meant for a kind of device.
func (s *Spec) IsFor(target Target) bool {
	if s.AnyDevice {
		return true
	}
	return s.Host == target.IsHost() && (s.OnlyOn == sm.Capability{} || s.OnlyOn == target.Capability)
}

// Target is a device, which need not be in this machine, and the options that change what families offer on it.
type Target struct {
	// Capability is zero for the host device.
	Capability sm.Capability
	// AllTiers also loads the kernels that are meant for older GPUs.
	AllTiers bool
	// NoLibraries says that the platform cannot load the pack's shared libraries. A device that is not in this
	// machine is taken to be on one that can.
	NoLibraries bool
	// MaxWorkspace is the most bytes of workspace that a kernel may use.
	MaxWorkspace int
	// BatchInvariant says that only a shape's reference order may run, so a family need not offer any other.
	BatchInvariant bool
	// FamilyVersion is the version of the family that is being asked. It is set only for [Spec.Supports], because
	// what a library supports depends on it. An empty or unknown version stands for the latest.
	FamilyVersion string
}

// IsHost reports whether the target is the host device.
func (t Target) IsHost() bool { return t.Capability == sm.Capability{} }

// Config is what a family is opened with.
type Config struct {
	Target
	// GPU is nil on the host device.
	GPU *cuda.Device
	// CuBLASLt and RequireCuBLASLt are the engine's options of those names.
	CuBLASLt        string
	RequireCuBLASLt bool
	// Earlier are the families that are open already, for a family that wraps their kernels.
	Earlier []Opened
}

// Opened is a family that is open, as a family that wraps it sees it.
type Opened interface {
	candidates.Family
	// OfferAnyAlignment is as in [Provider], but is never nil.
	OfferAnyAlignment(gemm.Shape) ([]candidates.Candidate, error)
}

// Interleave returns the first candidate of each list, then the second of each, and so on. So even a race of the
// first few offers meets every list.
func Interleave(lists ...[]candidates.Candidate) []candidates.Candidate {
	longest := 0
	for _, list := range lists {
		longest = max(longest, len(list))
	}

	var all []candidates.Candidate
	for i := range longest {
		for _, list := range lists {
			if i < len(list) {
				all = append(all, list[i])
			}
		}
	}
	return all
}

// ErrTurnedOff is returned by [Spec.Open] if the user has turned the family off, which needs no warning.
var ErrTurnedOff = errors.New("it is turned off")

// Provider is a family that has been opened on a device.
type Provider struct {
	// Offer and Build are as in [candidates.Family].
	Offer func(gemm.Shape) ([]candidates.Candidate, error)
	Build func(gemm.Shape, candidates.Candidate) (candidates.Kernel, error)
	// OfferAnyAlignment, if not nil, returns candidates that take operands at any address, and are still much
	// faster than the fallback. They never race. A plan uses one when its winner cannot take the operands.
	OfferAnyAlignment func(gemm.Shape) ([]candidates.Candidate, error)
	// BuildFirstChoice, if not nil, builds the kernel that a program would get from the family's library without
	// gemmtune, for a shape where the family does not offer that kernel. A race times it as the baseline of the
	// speed-up, and never lets it win. It returns a [candidates.ErrUnsupported] if the kernel is offered, or is
	// not safe to launch even on scratch memory.
	BuildFirstChoice func(gemm.Shape) (candidates.Kernel, error)
	// Close, if not nil, releases what Open loaded.
	Close func() error
	// LibraryVersion is the family's version if [Spec.Version] is nil.
	LibraryVersion string
}

// Traits is what the engine needs to know about one candidate.
type Traits struct {
	// PDL says that the candidate uses programmatic dependent launch.
	PDL bool
	// InnerFamily and InnerName identify the candidate that this one wraps. They are empty if it wraps none.
	InnerFamily, InnerName string
	// Wrapping names the way in which it wraps that candidate, without the details that depend on the shape.
	Wrapping string
	// Order names the candidate's arithmetic, if the bits of a row then depend on nothing but that row, B and the
	// epilogue. Candidates that have the same name give the same bits. It is empty if no such thing is known.
	// A wrapping candidate's order is this and then the inner one's, so it is empty if the wrapping changes no bit.
	Order string
}

// Kernel is one compiled kernel, as "tune kernels" lists it.
type Kernel struct {
	Name string
	// Tier is the oldest tier that runs the kernel, and Arch the compiled code that the GPU runs.
	Tier sm.Tier
	Arch string
	kernels.Resources
}

// PackVersion returns the version of a file of the kernel pack.
func PackVersion(name string) (string, error) {
	file, err := kernels.Describe(name)
	return file.Version(), err
}
