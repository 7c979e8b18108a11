package cublaslt

import (
	"errors"
	"fmt"
	"math"
	"sync"
	"unsafe"

	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/dl"
	"github.com/gemmtune/gemmtune/internal/element"
)

// Workspace is the bytes of workspace that NVIDIA recommends for Hopper, which is more than earlier GPUs use.
const Workspace = 32 << 20

var epilogues = map[gemm.Epilogue]uint32{
	gemm.None: epilogueNone, gemm.ReLU: epilogueReLU, gemm.GELU: epilogueGELU,
	gemm.Bias: epilogueBias, gemm.BiasReLU: epilogueBiasReLU, gemm.BiasGELU: epilogueBiasGELU,
}

// Matmul holds the descriptors of one shape. It is safe for concurrent use.
//
// cuBLASLt refuses a bias on row-major output, so the GEMM is posed in column-major as
// C' = op(B)'·op(A)': the same memory, with B on the left. So whatever the library calls A's is our B's: its type,
// its transposition, its scales and their mode.
type Matmul struct {
	h                      *Handle
	desc, left, right, out uintptr
	// These are the compute type and the element types, in cuBLASLt's numbering.
	compute, leftType, rightType, output uintptr

	hasBias, hasScales bool
	// pointers is locked from the setting of the descriptor's bias and scale pointers until the launch that reads them.
	pointers sync.Mutex
}

// InRange reports whether cuBLASLt can take the sizes of a shape.
func InRange(shape gemm.Shape) bool {
	return min(shape.M, shape.N, shape.K) > 0 && max(shape.M, shape.N, shape.K, shape.Batch) <= math.MaxInt32
}

// NewMatmul describes a valid shape to cuBLASLt.
func (h *Handle) NewMatmul(shape gemm.Shape) (*Matmul, error) {
	if !InRange(shape) {
		return nil, fmt.Errorf("%w: each dimension must be from 1 to 2^31-1", ErrNotSupported)
	}
	if reason := FP8Refusal(h.version, h.device.Properties().Capability, shape); reason != "" {
		return nil, fmt.Errorf("%w: %s", ErrNotSupported, reason)
	}
	m := &Matmul{
		h:         h,
		compute:   computeF32,
		leftType:  element.Of(shape.B().Type).CUDAType,
		rightType: element.Of(shape.A().Type).CUDAType,
		output:    element.Of(shape.C().Type).CUDAType,
		hasBias:   shape.Epilogue.HasBias(),
		hasScales: shape.Type.HasScales(),
	}
	if shape.Type == gemm.TF32 {
		m.compute = computeTF32
	}
	err := errors.Join(
		m.describe(shape),
		m.layout(&m.left, shape.B()),
		m.layout(&m.right, shape.A()),
		m.layout(&m.out, shape.C()),
	)
	if err != nil {
		return nil, errors.Join(err, m.Close())
	}
	return m, nil
}

func (m *Matmul) describe(shape gemm.Shape) error {
	if err := m.h.call(m.h.descCreate, uintptr(unsafe.Pointer(&m.desc)), m.compute, typeF32); err != nil {
		return err
	}
	epilogue, known := epilogues[shape.Epilogue]
	if !known {
		return fmt.Errorf("%w: it has no epilogue %v", ErrNotSupported, shape.Epilogue)
	}
	err := errors.Join(
		setAttribute(m.h, m.h.descSet, m.desc, descTransA, operation(shape.TransB)),
		setAttribute(m.h, m.h.descSet, m.desc, descTransB, operation(shape.TransA)),
		setAttribute(m.h, m.h.descSet, m.desc, descEpilogue, epilogue),
	)
	if err == nil && m.hasScales {
		err = m.describeScaling(shape.Canonical())
	}
	if err != nil {
		return err
	}
	// The heuristic looks at whether the pointers are set, and at their alignment. Run sets the real ones.
	placeholder := device.Borrow(device.Alignment, 0)
	return m.setPointers(device.Operands{Bias: placeholder, ScaleA: placeholder, ScaleB: placeholder})
}

// describeScaling sets the attributes that only an FP8 GEMM has.
func (m *Matmul) describeScaling(shape gemm.Shape) error {
	// Fast accumulation would keep whole sums at the tensor cores' reduced precision.
	err := setAttribute(m.h, m.h.descSet, m.desc, descFastAccum, int8(0))
	if shape.ScaleA == gemm.PerTensor && shape.ScaleB == gemm.PerTensor {
		return err // that is the default mode, and versions before 12.8 have no attribute for it
	}
	return errors.Join(
		err,
		setAttribute(m.h, m.h.descSet, m.desc, descScaleModeA, scaleModes[shape.ScaleB]),
		setAttribute(m.h, m.h.descSet, m.desc, descScaleModeB, scaleModes[shape.ScaleA]),
	)
}

// setPointers sets the addresses of the operands that the library takes through the descriptor.
func (m *Matmul) setPointers(o device.Operands) (err error) {
	if m.hasBias {
		err = setAttribute(m.h, m.h.descSet, m.desc, descBias, o.Bias.Addr())
	}
	if err != nil || !m.hasScales {
		return err
	}
	return errors.Join(
		setAttribute(m.h, m.h.descSet, m.desc, descScaleA, o.ScaleB.Addr()),
		setAttribute(m.h, m.h.descSet, m.desc, descScaleB, o.ScaleA.Addr()),
	)
}

// operation returns a cublasOperation_t.
func operation(transposed bool) int32 {
	if transposed {
		return opTranspose
	}
	return 0
}

func (m *Matmul) layout(handle *uintptr, l gemm.Layout) error {
	dataType := element.Of(l.Type).CUDAType
	err := m.h.call(m.h.layoutCreate, uintptr(unsafe.Pointer(handle)), dataType, uintptr(l.Cols), uintptr(l.Rows), uintptr(l.LD))
	if err != nil || l.Batch == 1 {
		return err
	}
	return errors.Join(
		setAttribute(m.h, m.h.layoutSet, *handle, layoutBatch, int32(l.Batch)),
		setAttribute(m.h, m.h.layoutSet, *handle, layoutStride, int64(l.Stride)),
	)
}

// setAttribute sets an attribute of a descriptor, a layout or a preference through setter. T must have the size
// that cublasLt.h specifies for the attribute.
func setAttribute[T any](h *Handle, setter *dl.Func, object, attribute uintptr, value T) error {
	return h.call(setter, object, attribute, uintptr(unsafe.Pointer(&value)), unsafe.Sizeof(value))
}

// Run enqueues the GEMM with an algorithm that [Matmul.Check] has passed. B's scales must have the layout
// [ScalesOfB].
func (m *Matmul) Run(stream *device.Stream, algo *Algo, o device.Operands, workspace device.Buffer) error {
	if m.hasBias || m.hasScales {
		m.pointers.Lock()
		defer m.pointers.Unlock()
		if err := m.setPointers(o); err != nil {
			return err
		}
	}
	scalars := &[2]float32{o.Alpha(), o.Beta()}
	return m.h.call(m.h.matmul, m.h.handle, m.desc,
		uintptr(unsafe.Pointer(&scalars[0])), o.B.Addr(), m.left, o.A.Addr(), m.right,
		uintptr(unsafe.Pointer(&scalars[1])), o.Addend().Addr(), m.out, o.C.Addr(), m.out,
		uintptr(unsafe.Pointer(algo)), workspace.Addr(), uintptr(workspace.Len()), stream.Handle())
}

// Close releases the descriptors. Call it once.
func (m *Matmul) Close() error {
	var err error
	if m.desc != 0 {
		err = m.h.call(m.h.descDestroy, m.desc)
	}
	for _, layout := range []uintptr{m.left, m.right, m.out} {
		if layout != 0 {
			err = errors.Join(err, m.h.call(m.h.layoutDestroy, layout))
		}
	}
	return err
}
