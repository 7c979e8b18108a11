package preload

import (
	"errors"
	"fmt"
	"unsafe"

	"github.com/x448/float16"

	"github.com/gemmtune/gemmtune/autotune"
	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/internal/operand"
)

// Pointers are the addresses that one call gives.
type Pointers struct {
	// Alpha and Beta are in host memory.
	Alpha, Beta unsafe.Pointer
	// Operands are indexed as [operand.Table] is. So its C is the output, which cuBLASLt calls D, and its
	// Residual is what cuBLASLt calls C.
	Operands [operand.Count]unsafe.Pointer
	// ResidualHasLayoutOfD says that the matrix which beta multiplies has the output's type and layout.
	ResidualHasLayoutOfD bool
	Stream               uintptr
}

// Outcome is what came of an attempt to serve a call.
type Outcome int

// The outcomes.
const (
	Served   Outcome = iota
	Declined         // the shim must pass the call on, and the call has been counted
	Failed           // the output may be partly written, so the shim must return an error
)

const (
	reasonLayoutOfC = "beta is not zero, and C differs from D in type or layout"
	reasonOperands  = "an operand is null, is not aligned to its type, or lies within the output's range"
	reasonNoMemory  = "there is no room for the tuned kernel's workspace"
	reasonRefusal   = "the tuned kernel refused the operands, which usually means that they are not aligned"
	reasonFailure   = "the tuned kernel could not be launched"
)

// Serve enqueues a call whose route has the action [Serve].
func (r *Router) Serve(route *Route, p *Pointers) Outcome {
	if p.Alpha == nil || p.Beta == nil {
		return r.decline(route, reasonOperands)
	}
	o := route.operands(p)
	switch {
	case o.Beta() == 0:
	case !p.ResidualHasLayoutOfD:
		return r.decline(route, reasonLayoutOfC)
	case p.Operands[operand.Residual] == nil:
		return r.decline(route, reasonOperands)
	}
	readsOutput := o.Beta() != 0 && o.Residual.Len() == 0

	switch err := route.engine.streams.run(p.Stream, route.plan, o); {
	case err == nil:
		return Served
	case !errors.Is(err, candidates.ErrRefused) && readsOutput:
		r.warn(fmt.Errorf("a GEMM failed after it may have changed its own input: %w", err))
		return Failed
	default:
		return r.decline(route, reasonOf(err))
	}
}

// reasonOf returns a reason to count a failed run under. The error's own text has addresses in it, which would make
// a new reason of every call.
func reasonOf(err error) string {
	switch {
	case errors.Is(err, errForeignStream):
		return errForeignStream.Error()
	case errors.Is(err, device.ErrInvalidOperand):
		return reasonOperands
	case errors.Is(err, device.ErrOutOfMemory), errors.Is(err, device.ErrTooBig):
		return reasonNoMemory
	case errors.Is(err, errTooManyStreams):
		return errTooManyStreams.Error()
	case errors.Is(err, autotune.ErrNotInvariant):
		return autotune.ErrNotInvariant.Error()
	case errors.Is(err, candidates.ErrRefused):
		return reasonRefusal
	}
	return reasonFailure
}

// operands returns a call's operands in its shape's terms. They have a residual only if it is read and is not the output.
func (route *Route) operands(p *Pointers) device.Operands {
	borrow := func(index, bytes int) device.Buffer {
		switch address := p.Operands[index]; {
		case address == nil:
			return device.Buffer{}
		case route.engine.target.Address == device.Host:
			return device.BorrowHost(unsafe.Slice((*byte)(address), bytes))
		default:
			return device.Borrow(uintptr(address), bytes)
		}
	}
	o := route.bind(borrow).Scaled(route.scalar(p.Alpha), route.scalar(p.Beta))
	if o.Beta() != 0 && p.Operands[operand.Residual] != p.Operands[operand.C] {
		o.Residual = borrow(operand.Residual, route.bytes[operand.C])
	}
	return o
}

// swappedOperands gives each operand's index once A and B have changed places.
var swappedOperands = [operand.Count]int{
	operand.A: operand.B, operand.B: operand.A, operand.ScaleA: operand.ScaleB, operand.ScaleB: operand.ScaleA,
	operand.Bias: operand.Bias, operand.GroupEnds: operand.GroupEnds, operand.Residual: operand.Residual, operand.C: operand.C,
}

// bind returns the shape's operands. It gets each from borrow, by its index among the call's own operands.
// It ignores the address of an operand that the shape lacks, as cuBLASLt does.
func (route *Route) bind(borrow func(index, bytes int) device.Buffer) (o device.Operands) {
	for i, buffer := range operand.Buffers(&o) {
		inCall := i
		if route.call.swapsOperands {
			inCall = swappedOperands[i]
		}
		if route.bytes[i] > 0 {
			*buffer = borrow(inCall, route.bytes[i])
		}
	}
	return o
}

func (route *Route) scalar(address unsafe.Pointer) float32 {
	if route.call.halfScalars {
		return float16.Frombits(*(*uint16)(address)).Float32()
	}
	return *(*float32)(address)
}
