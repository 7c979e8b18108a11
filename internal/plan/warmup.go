package plan

import (
	"errors"

	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/internal/operand"
)

// BuildAll builds the kernels that the plan would otherwise build on first use.
func (p *Plan) BuildAll() {
	if p.Shape.Empty() {
		return
	}
	for _, r := range p.kernels.routes {
		_, _ = r.load() // Run passes over a route that cannot be built
	}
}

// NeedsWarmUp reports whether the plan's kernel may not have been loaded yet. A race has launched its winner.
func (p *Plan) NeedsWarmUp() bool {
	return p.Source != Tuned && !p.Shape.Empty() && !p.warmedUp.Load()
}

// WarmUp launches the plan once, on a stream of its own, which is the only way to make cuBLASLt load a kernel.
// If there is no room for the operands, the kernel is left to load on its first real launch.
func (p *Plan) WarmUp() error {
	stream, err := p.Device().NewStream()
	if err != nil {
		return err
	}
	err = p.runOnZeros(stream)
	if closeErr := stream.Close(); err == nil {
		err = closeErr
	}
	if errors.Is(err, device.ErrOutOfMemory) || errors.Is(err, device.ErrTooBig) {
		return nil
	}
	p.warmedUp.Store(err == nil)
	return err
}

// runOnZeros runs the plan with all of its inputs in one buffer of zeros.
func (p *Plan) runOnZeros(stream *device.Stream) (err error) {
	layouts := operand.Layouts(p.Shape)
	largestInput := 0
	for i, layout := range layouts {
		if !operand.Table[i].Written {
			largestInput = max(largestInput, layout.Bytes())
		}
	}
	zeros, err := stream.Alloc(largestInput)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, stream.Free(zeros)) }()

	var o device.Operands
	for i, buffer := range operand.Buffers(&o) {
		if !operand.Table[i].Written {
			*buffer = zeros.Slice(0, layouts[i].Bytes())
			continue
		}
		*buffer, err = stream.Alloc(layouts[i].Bytes())
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, stream.Free(*buffer)) }()
	}
	return errors.Join(stream.Fill(zeros, 0), p.Run(stream, &o))
}
