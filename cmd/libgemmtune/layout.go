package main

/*
#include "gemmtune.h"

// Go cannot spell const, but api.c passes the header's arguments to the exported functions.
typedef const char const_char;
*/
import "C"

import (
	"fmt"
	"maps"
	"slices"

	"github.com/gemmtune/gemmtune/gemm"
)

// layouts maps each operand's field in gemmtune_operands2 to its layout.
var layouts = map[string]func(gemm.Shape) gemm.Layout{
	"a":          gemm.Shape.A,
	"b":          gemm.Shape.B,
	"c":          gemm.Shape.C,
	"bias":       gemm.Shape.Bias,
	"scale_a":    gemm.Shape.ScalesOfA,
	"scale_b":    gemm.Shape.ScalesOfB,
	"group_ends": gemm.Shape.GroupEnds,
	"residual":   residualLayout,
}

// residualLayout returns C's layout, or an empty one if the shape can have no residual.
func residualLayout(s gemm.Shape) gemm.Layout {
	if s.Epilogue.Gated() {
		return gemm.Layout{Type: s.C().Type, Batch: 1}
	}
	return s.C()
}

//export gemmtune_go_get_layout
func gemmtune_go_get_layout(key, operand *C.const_char, out *C.gemmtune_layout) C.gemmtune_status {
	return statusOf(func() error {
		if key == nil || operand == nil || out == nil {
			return errNull
		}
		shape, err := gemm.Parse(C.GoString(key))
		if err != nil {
			return err
		}
		name := C.GoString(operand)
		layoutOf, known := layouts[name]
		if !known {
			return fmt.Errorf("%w: the operand %q is none of %q", errInvalid, name, slices.Sorted(maps.Keys(layouts)))
		}

		l := layoutOf(shape)
		*out = C.gemmtune_layout{
			batch:  C.int64_t(l.Batch),
			rows:   C.int64_t(l.Rows),
			cols:   C.int64_t(l.Cols),
			ld:     C.int64_t(l.LD),
			stride: C.int64_t(l.Stride),
			bytes:  C.size_t(l.Bytes()),
		}
		return nil
	})
}
