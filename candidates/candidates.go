// Package candidates defines the interface that a kernel implements to take part in a race.
//
// A [Family] describes its candidates as plain data, and builds a [Kernel] from a description.
// The description is what a decision stores, so a later process builds the same kernel.
package candidates

import (
	"errors"
	"time"

	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
)

// ErrUnsupported is returned by [Family.Build] for a candidate that does not apply to the shape.
// Any other error means that something is broken.
var ErrUnsupported = errors.New("the candidate does not support this shape")

// ErrRefused is wrapped by a launch that failed before it enqueued anything, so that another kernel
// can safely take its place.
var ErrRefused = errors.New("the kernel refused to launch")

// OverlapSuffix ends the name of a candidate that uses programmatic dependent launch (PDL), and so may start
// before the previous kernel has quite ended.
const OverlapSuffix = "_pdl"

// Family is a source of candidates for one device. It must be safe for concurrent use.
// The shapes that it is given are valid, canonical and not empty. They are dense, unless the family is an
// [Extended] one that asks for other kinds.
type Family interface {
	// Name is unique among an engine's families, and has no slash.
	Name() string
	// Version must change whenever a candidate's speed or results may have changed. The shapes for which the
	// family offers a candidate, and does not decline it, are then raced again.
	Version() string
	// Offer returns the candidates for a shape, the most promising first, or none.
	Offer(gemm.Shape) ([]Candidate, error)
	// Build returns a candidate's kernel. The candidate may have been read from a database.
	Build(gemm.Shape, Candidate) (Kernel, error)
}

// Candidate describes one way to compute a shape.
type Candidate struct {
	// Name is unique among the family's offers for a shape, and the same in every process.
	Name string
	// Params is whatever else Build needs, as text.
	Params string
	// AtLeast, if not zero, is a lower bound on the candidate's time. A race skips the candidate if another
	// has already run much faster than that.
	AtLeast time.Duration
	// Declined, if not empty, keeps the candidate out of the race, and is recorded as the reason.
	Declined string
}

// Kernel is a candidate that has been built for one shape, and is ready to launch.
type Kernel struct {
	// Launch enqueues the GEMM. It is the only field that is required.
	Launch LaunchFunc
	// Workspace is the bytes of scratch memory that a launch needs. Its contents are arbitrary.
	Workspace int
	// Alignment is the bytes to which the operands must be aligned, if more than an element.
	Alignment int
	// TakesResidual says that Launch reads the operands' Residual in C's place. A race then checks that too.
	// Any other kernel is never given a residual: a plan first copies it to C.
	TakesResidual bool
	// Neighbours, if not nil, returns up to that many similar candidates of the family, the most promising
	// first. A race tries them if this kernel is its family's best, so a family need not offer every
	// configuration at the start.
	Neighbours func(most int) []Candidate
	// Overlapped are the candidates that launch this same kernel with PDL. PDL saves little in a CUDA graph, so a
	// race tries them only if this kernel is about the fastest without it.
	// Their names end in [OverlapSuffix].
	Overlapped []Candidate
	// Close, if not nil, releases what the kernel holds. Work that it launched may still be running, or be
	// part of a graph.
	Close func() error
}

// LaunchFunc enqueues a GEMM on a stream, and does not wait for it. The operands have been
// validated. It honours alpha and beta, does not read C if beta is zero, and writes only to the
// elements of C and the workspace. It may be called from many goroutines at once.
type LaunchFunc func(stream *device.Stream, operands device.Operands, workspace device.Buffer) error

// Release calls the kernel's Close, if it has one.
func (k Kernel) Release() error {
	if k.Close == nil {
		return nil
	}
	return k.Close()
}

// Single returns a family of one candidate, which has the family's name. Its build function
// returns [ErrUnsupported] for the shapes that it does not take.
//
// The family offers its candidate for every shape, so adding it or changing its version makes every shape race
// again. To limit that to the shapes that a kernel takes, implement [Family] and offer nothing for the others.
func Single(name, version string, build func(gemm.Shape) (Kernel, error)) Family {
	return single{name, version, build}
}

type single struct {
	name, version string
	build         func(gemm.Shape) (Kernel, error)
}

func (s single) Name() string                                        { return s.name }
func (s single) Version() string                                     { return s.version }
func (s single) Offer(gemm.Shape) ([]Candidate, error)               { return []Candidate{{}}, nil }
func (s single) Build(shape gemm.Shape, _ Candidate) (Kernel, error) { return s.build(shape) }
