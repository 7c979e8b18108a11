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

// move is a copy of a matrix. What the destination has beyond the source becomes zero.
type move struct {
	from, to             device.Buffer
	fromLayout, toLayout gemm.Layout
}

type copyFunc func(*device.Stream, []move) error

// program is a scheme made ready to launch.
type program struct {
	copy    copyFunc
	copied  [operand.Count]bool
	regions [operand.Count + 1]int
	steps   []step
	inner   []candidates.Kernel // one for each size of piece
}

// step computes one piece.
type step struct {
	offsets      [operand.Count]int
	outer, inner [operand.Count]gemm.Layout
	fresh        [operand.Count]bool // whether scratch does not hold that operand from the step before
	launch       candidates.LaunchFunc
}

// newProgram returns a program that must be closed, even with an error.
func newProgram(s scheme, copier copyFunc, build func(gemm.Shape) (candidates.Kernel, error)) (*program, error) {
	p := &program{copy: copier, copied: s.copied(), regions: s.regions()}
	var sizes []extent
	for at, size := range s.pieces() {
		if !slices.Contains(sizes, size) {
			k, err := build(s.inner(size))
			if err != nil {
				return p, err
			}
			if sizes, p.inner = append(sizes, size), append(p.inner, k); k.Alignment > vectorBytes {
				return p, fmt.Errorf("%w: the inner kernel needs %d-byte alignment", candidates.ErrUnsupported, k.Alignment)
			}
		}
		next := step{offsets: s.offsets(at), outer: operand.Layouts(s.outer(size)), inner: operand.Layouts(s.inner(size))}
		next.launch = p.inner[slices.Index(sizes, size)].Launch
		for i := range operand.Count {
			next.fresh[i] = len(p.steps) == 0 || !p.steps[len(p.steps)-1].sharesWith(next, i)
		}
		p.steps = append(p.steps, next)
	}
	return p, nil
}

func (s step) sharesWith(next step, i int) bool {
	return s.offsets[i] == next.offsets[i] && s.outer[i] == next.outer[i]
}

func (p *program) kernel() candidates.Kernel {
	k := candidates.Kernel{Launch: p.launch, Close: p.close}
	for _, inner := range p.inner {
		k.Workspace = max(k.Workspace, p.regions[operand.Count]+inner.Workspace)
	}
	for i, l := range p.steps[0].outer {
		if l.Rows > 0 && !p.copied[i] {
			k.Alignment = vectorBytes
		}
	}
	return k
}

func (p *program) close() (err error) {
	for _, k := range p.inner {
		err = errors.Join(err, k.Release())
	}
	return err
}

func (p *program) launch(stream *device.Stream, o device.Operands, workspace device.Buffer) error {
	for i := range p.steps {
		err := p.run(&p.steps[i], stream, o, workspace)
		if i > 0 && errors.Is(err, candidates.ErrRefused) {
			return errors.New(err.Error()) // no refusal, since C has been written
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (p *program) run(s *step, stream *device.Stream, o device.Operands, workspace device.Buffer) error {
	var moves []move
	var back move
	for i, buffer := range operand.Buffers(&o) {
		if *buffer = buffer.Slice(s.offsets[i], s.offsets[i]+s.outer[i].Bytes()); !p.copied[i] {
			continue
		}
		in := move{*buffer, workspace.Slice(p.regions[i], p.regions[i+1]), s.outer[i], s.inner[i]}
		if *buffer = in.to; i == operand.C {
			back = move{in.to, in.from, in.toLayout, in.fromLayout}
		}
		if s.fresh[i] && (i != operand.C || o.Beta() != 0) {
			moves = append(moves, in)
		}
	}
	if len(moves) > 0 {
		if err := p.copy(stream, moves); err != nil {
			return err
		}
	}
	if err := s.launch(stream, o, workspace.Slice(p.regions[operand.Count], workspace.Len())); err != nil || !p.copied[operand.C] {
		return err
	}
	return p.copy(stream, []move{back})
}
