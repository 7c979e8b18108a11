package rig

import (
	"slices"

	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/operand"
	"github.com/gemmtune/gemmtune/internal/routing"
)

// routings are those on which a scratch's kernels run. A shape that is not grouped has one, which is nil.
type routings struct {
	// all has the routings for checks, and then those that timed launches take in turn.
	all     []routing.Ends
	checked int
}

func newRoutings(shape gemm.Shape, method Method) routings {
	if shape.Groups == 0 {
		return routings{all: []routing.Ends{nil, nil}, checked: 1}
	}
	checked, timed := routing.Awkward(shape), routing.Typical(shape)
	if method.Routing != nil {
		timed = []routing.Ends{method.Routing(shape)}
	}
	return routings{all: slices.Concat(checked, timed), checked: len(checked)}
}

// timed returns the number of routings that are timed.
func (r routings) timed() int { return len(r.all) - r.checked }

// layout returns the layout of a batch that has every routing, each at an aligned address.
func (r routings) layout(shape gemm.Shape) gemm.Layout {
	l := shape.GroupEnds()
	l.Batch, l.Stride = len(r.all), alignUp(l.Bytes())/l.Type.Size()
	return l
}

// endsOf returns the operand GroupEnds for one routing. They all lie in the checked copy, whose digest covers them.
func (s *Scratch) endsOf(routingIndex int) device.Buffer {
	copies := s.copies[operand.GroupEnds]
	start := routingIndex * copies.layout.Stride * copies.layout.Type.Size()
	return copies.at(checkedCopy).Slice(start, start+s.shape.GroupEnds().Bytes())
}

// partsOfC returns the parts in which a check fills and compares C. Each costs launches of its own. Only a bias tells
// one group's rows of C from the next one's, so without a bias all the routed rows are one part.
func (s *Scratch) partsOfC(o device.Operands, routingIndex int) []operand.Part {
	ends := s.routings.all[routingIndex]
	if s.shape.Groups > 0 && !s.shape.GroupsDivideK() && !s.shape.Epilogue.HasBias() {
		ends = ends[len(ends)-1:]
	}
	return operand.Parts(s.shape, o, ends)
}

// uploadRoutings writes every routing to the device.
func (s *Scratch) uploadRoutings() error {
	for i, ends := range s.routings.all {
		if err := s.rig.stream.Upload(s.endsOf(i), ends.Bytes()); err != nil {
			return err
		}
	}
	return nil
}
