package main

/*
#include "gemmtune.h"

// Go cannot spell const, but api.c passes the header's arguments to the exported functions.
typedef const gemmtune_operands const_operands;
typedef const gemmtune_operands2 const_operands2;
*/
import "C"

import (
	"fmt"
	"unsafe"

	"github.com/gemmtune/gemmtune/device"
)

// firstOperands2Bytes is the size that gemmtune_operands2 had before it first grew.
const firstOperands2Bytes = unsafe.Offsetof(C.gemmtune_operands2{}.group_ends)

//export gemmtune_go_run
func gemmtune_go_run(planHandle, streamHandle C.gemmtune_handle, o *C.const_operands) C.gemmtune_status {
	return statusOf(func() error {
		p, s, err := lookUpPlanAndStream(planHandle, streamHandle)
		if err != nil {
			return err
		}
		if o == nil {
			return errNull
		}
		if p.Shape().Type.HasScales() {
			return fmt.Errorf("%w: %v needs scales, which gemmtune_run cannot pass: call gemmtune_run2", errInvalid, p.Shape())
		}
		if p.Shape().Groups > 0 {
			return fmt.Errorf("%w: %v needs the groups' ends, which gemmtune_run cannot pass: call gemmtune_run2", errInvalid, p.Shape())
		}
		return p.run(s, &C.const_operands2{a: o.a, b: o.b, c: o.c, bias: o.bias, workspace: o.workspace, alpha: o.alpha, beta: o.beta})
	})
}

//export gemmtune_go_run2
func gemmtune_go_run2(planHandle, streamHandle C.gemmtune_handle, o *C.const_operands2) C.gemmtune_status {
	return statusOf(func() error {
		p, s, err := lookUpPlanAndStream(planHandle, streamHandle)
		if err != nil {
			return err
		}
		if o == nil {
			return errNull
		}
		operands, err := readSized("operands", o, firstOperands2Bytes)
		if err != nil {
			return err
		}
		if err := p.checkResidual(&operands); err != nil {
			return err
		}
		return p.run(s, &operands)
	})
}

// checkResidual refuses a residual that would be ignored. In C, a field that has been forgotten is zero.
func (p *plan) checkResidual(o *C.const_operands2) error {
	switch {
	case o.residual.data == nil:
		return nil
	case o.beta == 0:
		return fmt.Errorf("%w: the residual would be ignored, because beta is zero", errInvalid)
	case o.residual.bytes == 0 && !p.Shape().Empty():
		return fmt.Errorf("%w: the residual has an address, but no bytes", errInvalid)
	}
	return nil
}

func lookUpPlanAndStream(planHandle, streamHandle C.gemmtune_handle) (*plan, stream, error) {
	p, err := lookUp[*plan](uint64(planHandle), "plan")
	if err != nil {
		return nil, stream{}, err
	}
	s, err := lookUp[stream](uint64(streamHandle), "stream")
	return p, s, err
}

// run enqueues the GEMM. It does not read the operands' size.
func (p *plan) run(s stream, o *C.const_operands2) error {
	operands := device.Operands{
		A:         s.borrow(&o.a),
		B:         s.borrow(&o.b),
		C:         s.borrow(&o.c),
		Bias:      s.borrow(&o.bias),
		Workspace: s.borrow(&o.workspace),
		ScaleA:    s.borrow(&o.scale_a),
		ScaleB:    s.borrow(&o.scale_b),
		GroupEnds: s.borrow(&o.group_ends),
		Residual:  s.borrow(&o.residual),
		ConstantB: o.constant_b != 0,
	}
	err := p.Run(s.Stream, operands.Scaled(float32(o.alpha), float32(o.beta)))
	if err != nil {
		s.Forget(err) // the stream queued the error for its next Sync, but the C interface has no Sync
	}
	return err
}
