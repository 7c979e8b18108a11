package rig

import (
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/operand"
	"github.com/gemmtune/gemmtune/internal/routing"
)

const (
	// checkedCopy is the index of the copy of each operand on which kernels are checked.
	checkedCopy = 0
	// minGuardBytes is the size of a guard band, before one row of the operand is added to it.
	minGuardBytes = 64 << 10
	// rotationCacheMultiple is the total size of the operands' copies, as a multiple of the size of the L2 cache.
	rotationCacheMultiple = 3
	// maxRotationBytes limits the memory of the copies. Operands that are mostly padding would otherwise need far
	// more, because padding does not fill the cache.
	maxRotationBytes = 1 << 30
)

// operandCopies is one allocation that holds every copy of an operand. Timed launches rotate through the copies,
// so that they do not find their operands in the cache. The first copy is the [checkedCopy], and lies between guard
// bands:
//
//	guard | copy 0 | guard | copy 1 | copy 2 | …
type operandCopies struct {
	layout     gemm.Layout
	memory     device.Buffer
	guardBytes int // the size of each guard band
	copyBytes  int // the size of each copy, rounded up so that the next is aligned
}

// allocCopies allocates the given number of copies of an operand, and does not fill them.
func allocCopies(stream *device.Stream, layout gemm.Layout, count int) (c operandCopies, err error) {
	rowBytes := alignUp(layout.LD * layout.Type.Size())
	c.layout = layout
	c.copyBytes = alignUp(layout.Bytes())
	c.guardBytes = minGuardBytes + min(c.copyBytes, rowBytes)
	c.memory, err = stream.Alloc(2*c.guardBytes + count*c.copyBytes)
	return c, err
}

// at returns the copy with index i.
func (c operandCopies) at(i int) device.Buffer {
	start := c.guardBytes + i*c.copyBytes
	if i > checkedCopy {
		start += c.guardBytes
	}
	return c.memory.Slice(start, start+c.layout.Bytes())
}

// checkedWithGuards returns the checked copy together with both of its guard bands.
func (c operandCopies) checkedWithGuards() device.Buffer {
	return c.memory.Slice(0, 2*c.guardBytes+c.copyBytes)
}

// unchecked returns all the other copies as one buffer.
func (c operandCopies) unchecked() device.Buffer {
	return c.memory.Slice(2*c.guardBytes+c.copyBytes, c.memory.Len())
}

// countCopies returns how many copies of a shape's operands the launches must rotate through to find the cache cold.
func countCopies(s gemm.Shape, cacheBytes int) int {
	var accessedBytes, allocatedBytes int // for one copy of every operand
	for i, layout := range operand.Layouts(s) {
		elements := operand.Elements(layout)
		if i == operand.B {
			elements *= routing.ShareInUse(s)
		}
		accessedBytes += alignUp(int(elements) * layout.Type.Size())
		allocatedBytes += alignUp(layout.Bytes())
	}
	wanted := (rotationCacheMultiple*cacheBytes + accessedBytes - 1) / accessedBytes
	allowed := maxRotationBytes / allocatedBytes
	return max(1, min(wanted, allowed))
}

// alignUp rounds a size up to a multiple of [device.Alignment].
func alignUp(bytes int) int { return (bytes + device.Alignment - 1) &^ (device.Alignment - 1) }
