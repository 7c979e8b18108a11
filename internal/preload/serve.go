package preload

import (
	"errors"
	"fmt"
	"unsafe"

	"github.com/x448/float16"

	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/internal/journal"
	"github.com/gemmtune/gemmtune/internal/operand"
)

// Pointers are the addresses that one call gives, under cuBLASLt's names. So D is the output.
type Pointers struct {
	// Alpha and Beta are in host memory.
	Alpha, Beta                   unsafe.Pointer
	A, B, D, Bias, ScaleA, ScaleB unsafe.Pointer
	// CIsD says that the matrix which beta multiplies has the output's address and layout.
	CIsD   bool
	Stream uintptr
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
	reasonSeparateC = "beta is not zero, and C and D are different matrices"
	reasonOperands  = "an operand is null, is not aligned to its type, or lies within the output's range"
	reasonNoMemory  = "there is no room for the tuned kernel's workspace"
	reasonRefusal   = "the tuned kernel refused the operands, which usually means that they are not aligned"
	reasonFailure   = "the tuned kernel could not be launched"
)

// Serve enqueues a call whose route has the action [Serve].
func (r *Router) Serve(route *Route, p *Pointers) Outcome {
	if p.Alpha == nil || p.Beta == nil {
		return r.decline(reasonOperands)
	}
	o := route.operands(p)
	if o.Beta() != 0 && !p.CIsD {
		return r.decline(reasonSeparateC)
	}

	switch err := route.engine.streams.run(p.Stream, route.plan, o); {
	case err == nil:
		return Served
	case !errors.Is(err, candidates.ErrRefused) && o.Beta() != 0:
		r.warn(fmt.Errorf("a GEMM failed after it may have changed its own input: %w", err))
		return Failed
	default:
		return r.decline(reasonOf(err))
	}
}

// reasonOf returns a reason to count a failed run under. The error's own text has addresses in it, which would make
// a new reason of every call.
func reasonOf(err error) string {
	switch {
	case errors.Is(err, device.ErrInvalidOperand):
		return reasonOperands
	case errors.Is(err, device.ErrOutOfMemory), errors.Is(err, device.ErrTooBig):
		return reasonNoMemory
	case errors.Is(err, errTooManyStreams):
		return errTooManyStreams.Error()
	case errors.Is(err, candidates.ErrRefused):
		return reasonRefusal
	}
	return reasonFailure
}

func (r *Router) decline(reason string) Outcome {
	if counter := r.counter(journal.Entry{Reason: reason}); counter != nil {
		counter.Add(1)
	}
	return Declined
}

// operands returns a call's operands in its shape's terms.
func (route *Route) operands(p *Pointers) device.Operands {
	a, b, scaleA, scaleB := p.A, p.B, p.ScaleA, p.ScaleB
	if route.call.swapsOperands {
		a, b, scaleA, scaleB = b, a, scaleB, scaleA
	}
	o := device.Operands{
		A:      route.borrow(a, operand.A),
		B:      route.borrow(b, operand.B),
		C:      route.borrow(p.D, operand.C),
		Bias:   route.borrow(p.Bias, operand.Bias),
		ScaleA: route.borrow(scaleA, operand.ScaleA),
		ScaleB: route.borrow(scaleB, operand.ScaleB),
	}
	return o.Scaled(route.scalar(p.Alpha), route.scalar(p.Beta))
}

// borrow wraps the program's memory. It ignores the address of an operand that the shape lacks, as cuBLASLt does.
func (route *Route) borrow(address unsafe.Pointer, index int) device.Buffer {
	bytes := route.bytes[index]
	switch {
	case bytes == 0 || address == nil:
		return device.Buffer{}
	case route.engine.target.Address == device.Host:
		return device.BorrowHost(unsafe.Slice((*byte)(address), bytes))
	}
	return device.Borrow(uintptr(address), bytes)
}

func (route *Route) scalar(address unsafe.Pointer) float32 {
	if route.call.halfScalars {
		return float16.Frombits(*(*uint16)(address)).Float32()
	}
	return *(*float32)(address)
}
