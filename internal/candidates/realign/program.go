package realign

import (
	"errors"
	"fmt"
	"slices"

	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/operand"
)

// program is a scheme that is ready to launch. It holds everything that does not depend on the operands'
// addresses, and never changes once it is made.
type program struct {
	copy          copyFunc
	copied        [operand.Count]bool    // see [scheme.copied]
	scratchBounds [operand.Count + 1]int // see [scheme.scratchBounds]
	innerKernels  []candidates.Kernel    // one for each size of piece
	steps         []step                 // one for each piece
}

// step holds what a launch needs to compute one piece. Each array has an entry for each operand.
type step struct {
	// offsets are the bytes from the start of the caller's operands to the piece.
	offsets [operand.Count]int
	// outer are the piece's layouts in the caller's operands, and inner are those that the inner kernel sees.
	outer, inner [operand.Count]gemm.Layout
	// sameAsPrevious says that the previous step used the same part of an operand, so a copy is still in scratch.
	sameAsPrevious [operand.Count]bool
	launchInner    candidates.LaunchFunc
}

// buildFunc builds the inner kernel for the aligned shape of a piece.
type buildFunc func(gemm.Shape) (candidates.Kernel, error)

// newProgram builds a scheme's inner kernels, and works out its steps.
func newProgram(s scheme, copier copyFunc, build buildFunc) (*program, error) {
	p := &program{copy: copier, copied: s.copied(), scratchBounds: s.scratchBounds()}
	var builtSizes []extent // the size of piece for each of p.innerKernels
	for start, size := range s.pieces() {
		if !slices.Contains(builtSizes, size) {
			if err := p.addInnerKernel(build, s.innerShape(size)); err != nil {
				return nil, errors.Join(err, p.close())
			}
			builtSizes = append(builtSizes, size)
		}

		inner := p.innerKernels[slices.Index(builtSizes, size)]
		p.addStep(step{
			offsets:     s.operandOffsets(start),
			outer:       operand.Layouts(s.outerShape(size)),
			inner:       operand.Layouts(s.innerShape(size)),
			launchInner: inner.Launch,
		})
	}
	return p, nil
}

// addInnerKernel builds the inner kernel for a shape, and checks that it needs no more alignment than a piece
// has.
func (p *program) addInnerKernel(build buildFunc, shape gemm.Shape) error {
	k, err := build(shape)
	if err != nil {
		return err
	}
	p.innerKernels = append(p.innerKernels, k) // before the check, so that close releases a refused kernel too
	if k.Alignment > vectorBytes {
		return fmt.Errorf("%w: the inner kernel needs %d-byte alignment", candidates.ErrUnsupported, k.Alignment)
	}
	return nil
}

// addStep appends a step, and notes which parts of the operands it shares with the step before.
func (p *program) addStep(next step) {
	if len(p.steps) > 0 {
		previous := p.steps[len(p.steps)-1]
		for i := range operand.Count {
			next.sameAsPrevious[i] = next.offsets[i] == previous.offsets[i] && next.outer[i] == previous.outer[i]
		}
	}
	p.steps = append(p.steps, next)
}

// kernel returns the program as a kernel, whose workspace holds the scratch and then the inner kernel's
// workspace.
func (p *program) kernel() candidates.Kernel {
	k := candidates.Kernel{Launch: p.launch, Close: p.close}
	for _, inner := range p.innerKernels {
		k.Workspace = max(k.Workspace, p.scratchBytes()+inner.Workspace)
	}

	// An operand that is not copied goes straight to the inner kernel, so the caller must align it.
	for i, l := range p.steps[0].outer {
		if used := l.Rows > 0; used && !p.copied[i] {
			k.Alignment = vectorBytes
		}
	}
	return k
}

func (p *program) scratchBytes() int { return p.scratchBounds[operand.Count] }

// close releases the inner kernels.
func (p *program) close() error {
	var err error
	for _, k := range p.innerKernels {
		err = errors.Join(err, k.Release())
	}
	return err
}

// launch enqueues the whole GEMM, one piece after another. The pieces can share the scratch because they are
// all on one stream.
func (p *program) launch(stream *device.Stream, o device.Operands, workspace device.Buffer) error {
	for i := range p.steps {
		err := p.launchStep(&p.steps[i], stream, o, workspace)
		if i > 0 && errors.Is(err, candidates.ErrRefused) {
			// ErrRefused would let another kernel take over, but the earlier pieces have already written to C.
			// Keep only the error's text.
			return errors.New(err.Error())
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// partOf returns the piece's part of a buffer that has the layout of one of the caller's operands.
func (s *step) partOf(b device.Buffer, operandIndex int) device.Buffer {
	return b.Slice(s.offsets[operandIndex], s.offsets[operandIndex]+s.outer[operandIndex].Bytes())
}

// launchStep enqueues one piece: the copies into scratch, the inner kernel, and the copy of C back out of
// scratch.
func (p *program) launchStep(s *step, stream *device.Stream, o device.Operands, workspace device.Buffer) error {
	// Point each operand of o at what the inner kernel will use: the piece's part of it, or that part's scratch.
	var copiesIn []move
	var copyOut move
	addend := s.partOf(o.Addend(), operand.C)
	for i, buffer := range operand.Buffers(&o) {
		part := s.partOf(*buffer, i)
		if !p.copied[i] {
			*buffer = part
			continue
		}
		scratch := workspace.Slice(p.scratchBounds[i], p.scratchBounds[i+1])
		*buffer = scratch

		copyIn := move{from: part, fromLayout: s.outer[i], to: scratch, toLayout: s.inner[i]}
		if i == operand.C {
			copyOut = copyIn.reversed()
			copyIn.from = addend
		}
		isRead := i != operand.C || o.Beta() != 0
		if isRead && !s.sameAsPrevious[i] {
			copiesIn = append(copiesIn, copyIn)
		}
	}
	if !p.copied[operand.C] {
		o.Residual = addend
	}

	// A copy of B is not constant, because the kernel before the inner one may be writing it.
	o.ConstantB = o.ConstantB && !p.copied[operand.B]

	if len(copiesIn) > 0 {
		if err := p.copy(stream, copiesIn); err != nil {
			return err
		}
	}

	innerWorkspace := workspace.Slice(p.scratchBytes(), workspace.Len())
	if err := s.launchInner(stream, o, innerWorkspace); err != nil {
		return err
	}

	if p.copied[operand.C] {
		return p.copy(stream, []move{copyOut})
	}
	return nil
}
