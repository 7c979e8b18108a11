package bench

import (
	"encoding/binary"

	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/routing"
)

// layerRoutings holds the groups' ends that the layers of a replay take in turn. It is empty unless a shape is grouped.
//
// A scratch moves to its next routing with every launch. The two workloads of a replay share their scratch, so they
// would get different routings from it, and with them different amounts of work.
type layerRoutings []device.Buffer

// uploadRoutings puts a shape's typical routings on the device. The contest frees them.
func (c *contest) uploadRoutings(stream *device.Stream, shape gemm.Shape) (layerRoutings, error) {
	if shape.Groups == 0 {
		return nil, nil
	}
	var all layerRoutings
	for _, ends := range routing.Typical(shape) {
		buffer, err := stream.Alloc(shape.GroupEnds().Bytes())
		if err != nil {
			return nil, err
		}
		c.cleanUps = append(c.cleanUps, func() error { return stream.Free(buffer) })

		data, _ := binary.Append(nil, binary.LittleEndian, ends) // it fails only for a type of no fixed size
		if err := stream.Upload(buffer, data); err != nil {
			return nil, err
		}
		all = append(all, buffer)
	}
	return all, nil
}

// wrap returns a kernel that runs the given one on a layer's routing.
func (r layerRoutings) wrap(kernel candidates.Kernel, layer int) candidates.Kernel {
	if len(r) == 0 {
		return kernel
	}
	launch := kernel.Launch
	kernel.Launch = func(stream *device.Stream, o device.Operands, workspace device.Buffer) error {
		o.GroupEnds = r[layer%len(r)]
		return launch(stream, o, workspace)
	}
	return kernel
}
