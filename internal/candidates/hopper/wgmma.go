package hopper

import (
	"fmt"
	"strings"

	"github.com/gemmtune/gemmtune/gemm"
)

const wgmmaDeclaration = `#pragma once
#include "matrix.cuh"

template <Element kRowType, Element kColType>
struct InputTypes {};

// Each overload of wgmma starts to add rows·colsᵀ to the sums, or to replace them. Both matrices are given by their
// descriptors. Only one of 16 bits may be transposed.
`

const wgmmaOverload = `template <int kRowsTransposed, int kColsTransposed>
__device__ void wgmma(InputTypes<%s, %s>, float (&sums)[%d], uint64_t rows, uint64_t cols, bool accumulate) {
  asm volatile("{\n.reg .pred accumulate;\nsetp.ne.b32 accumulate, %%%d, 0;\n%s;\n}"
               : %s : "l"(rows), "l"(cols), "r"(int(accumulate)), "n"(kRowsTransposed), "n"(kColsTransposed));
}
`

// wgmmaHeader returns the text of wgmma.cuh. The instruction names each of its sums as an operand, which C++ cannot
// do in a loop. The header has every width, so that a new tile changes no kernel's version.
func wgmmaHeader() string {
	var header strings.Builder
	header.WriteString(wgmmaDeclaration)
	for _, types := range allTypes {
		for width := 8; width <= 256; width += 8 {
			header.WriteString(wgmmaFunction(types.a, types.b, width))
		}
	}
	return header.String()
}

func wgmmaFunction(rowType, colType gemm.Type, width int) string {
	sums := width / 2
	var registers, constraints []string
	for i := range sums {
		registers = append(registers, fmt.Sprintf("%%%d", i))
		constraints = append(constraints, fmt.Sprintf(`"+f"(sums[%d])`, i))
	}

	const bytesOfK = 32
	instruction := fmt.Sprintf("wgmma.mma_async.sync.aligned.m64n%dk%d.f32.%v.%v {%s}, %%%d, %%%d, accumulate",
		width, bytesOfK/rowType.Size(), rowType, colType, strings.Join(registers, ", "), sums, sums+1)
	instruction += ", 1, 1" // neither matrix is negated
	if rowType.Bits() == 16 {
		instruction += fmt.Sprintf(", %%%d, %%%d", sums+3, sums+4) // but either may be transposed
	}
	return fmt.Sprintf(wgmmaOverload,
		enumerator(rowType), enumerator(colType), sums, sums+2, instruction, strings.Join(constraints, ", "))
}

// enumerator returns a type's name in the enum Element of matrix.cuh.
func enumerator(t gemm.Type) string { return "Element::k" + strings.ToUpper(t.String()) }
