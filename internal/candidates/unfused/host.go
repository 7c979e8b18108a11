package unfused

import (
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/candidates/cpu"
	"github.com/gemmtune/gemmtune/internal/element"
	"github.com/gemmtune/gemmtune/internal/operand"
)

func activateOnHost(shape gemm.Shape) activateFunc {
	from, to := InnerShape(shape).C(), shape.C()
	return func(_ *device.Stream, product device.Buffer, o device.Operands) error {
		rows := to.Rows
		if shape.Groups > 0 && !shape.GroupsDivideK() {
			rows = 0
			for _, end := range operand.HostEnds(shape, o) {
				rows = max(rows, min(int(end), to.Rows))
			}
		}

		for batch := range to.Batch {
			for row := range rows {
				for col := range to.Cols {
					at := batch*from.Stride + row*from.LD + col
					x := cpu.Activate(shape.Epilogue, element.Load(to.Type, product.Bytes(), at))
					if shape.Epilogue.Gated() {
						x *= element.Load(to.Type, product.Bytes(), at+to.Cols)
					}
					element.Store(to.Type, o.C.Bytes(), batch*to.Stride+row*to.LD+col, x)
				}
			}
		}
		return nil
	}
}
