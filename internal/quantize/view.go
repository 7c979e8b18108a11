package quantize

import (
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/operand"
)

// view is an operand as a batch of matrices, turned so that the elements which share a scale lie along its rows.
// Wherever the scaling allows, those rows are contiguous.
type view struct{ batch, rows, cols dimension }

// dimension is one axis of a view.
type dimension struct {
	// size counts the elements along the axis, and step is the distance between two of them.
	size, step int
	// block is how many of them share a scale, and scaleStep is the distance between two blocks' scales.
	block, scaleStep int
}

// newView returns the view of a stored operand. ContiguousK says that its stored rows run along K.
func newView(l gemm.Layout, scales operand.Steps, contiguousK bool) view {
	v := view{
		batch: dimension{size: l.Batch, step: l.Stride, block: 1, scaleStep: scales.Batch},
		rows:  dimension{size: l.Rows, step: l.LD, block: scales.OuterBlock, scaleStep: scales.Outer},
		cols:  dimension{size: l.Cols, step: 1, block: scales.DepthBlock, scaleStep: scales.Depth},
	}
	if !contiguousK {
		v.rows.block, v.cols.block = v.cols.block, v.rows.block
		v.rows.scaleStep, v.cols.scaleStep = v.cols.scaleStep, v.rows.scaleStep
	}
	if v.cols.block == 1 {
		v.rows, v.cols = v.cols, v.rows
	}
	if l.Stride == 0 {
		v.batch.size = 1 // a broadcast matrix is written once
	}

	perTensor := v.rows.block == gemm.Whole
	if perTensor {
		// A packed tensor is one long row, which fills whole tiles and is aligned whatever its sizes are.
		v.cols.absorb(&v.rows)
	}
	// The matrices of a batch share their one scale, but those of a grouped shape do not.
	if perTensor && scales.Batch == 0 {
		v.batch.block = gemm.Whole
		v.cols.absorb(&v.batch)
	}
	return v
}

// absorb joins an outer dimension to d, if no padding lies between them.
func (d *dimension) absorb(outer *dimension) {
	if outer.step == d.size*d.step {
		d.size *= outer.size
		outer.size = 1
	}
}

// blockSize returns how many of the axis's elements the largest block has.
func (d dimension) blockSize() int { return min(d.block, d.size) }

// elements returns how many elements the view has. It is a float, because matrices that overlap can overflow an int.
func (v view) elements() float64 {
	return float64(v.batch.size) * float64(v.rows.size) * float64(v.cols.size)
}
