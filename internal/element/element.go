// Package element is the table of element types: their sizes, conversions and tolerances.
//
// Package gemm is built on this table, so the functions here cannot name gemm.Type. They take any type
// that is a uint8 underneath, which in practice is always gemm.Type.
package element

import (
	"fmt"
	"iter"
)

// Type is one row of the table.
type Type struct {
	// Name is the type's spelling in keys, in CSV files and in the names of kernels.
	Name string
	// Bits is the size of an element in memory.
	Bits int
	// StoredAs is the type that memory holds. That is another type for one that only selects a way of
	// multiplying, as TF32 does.
	StoredAs uint8
	// KernelCode is the type's value in the enum Element of matrix.cuh.
	KernelCode int64
	// CUDAType is the type's value in NVIDIA's cudaDataType_t.
	CUDAType uintptr
	// Largest is set for a type whose range is so narrow that an operand of it comes with scales. It is the largest
	// finite value, to which conversions saturate.
	Largest float32
	// IsIndex marks a type that only numbers rows, and that no matrix can have.
	IsIndex   bool
	Tolerance Tolerance

	load  func(data []byte, i int) float32
	store func(data []byte, i int, x float32)
}

// Tolerance is the error that a type adds to a GEMM, beyond that of plain FP32 arithmetic.
type Tolerance struct {
	// Rounding is the relative error of rounding an FP32 result to the type.
	Rounding float64
	// TensorCores says that tensor cores may multiply the type. They truncate as they accumulate.
	TensorCores bool
	// InputRelative and InputAbsolute are the error of a result of about 1, for a type whose inputs or products
	// may lose precision before they are summed in FP32.
	InputRelative, InputAbsolute float64
}

// The values of gemm.Type, which index the table. Zero means "not given" there.
const (
	BF16 = iota + 1
	F16
	F32
	TF32
	E4M3
	E5M2
	Int32
)

// fp8Tolerance allows for tensor cores that keep only about 14 bits of a sum of FP8 products. It assumes
// that a kernel moves each sum of 128 products to FP32.
var fp8Tolerance = Tolerance{TensorCores: true, InputRelative: 0x1p-10, InputAbsolute: 0x1p-7}

var table = [...]Type{
	BF16: {
		Name: "bf16", Bits: 16, StoredAs: BF16, KernelCode: 0, CUDAType: 14, load: loadBF16, store: storeBF16,
		Tolerance: Tolerance{Rounding: 0x1p-8, TensorCores: true},
	},
	F16: {
		Name: "f16", Bits: 16, StoredAs: F16, KernelCode: 1, CUDAType: 2, load: loadF16, store: storeF16,
		Tolerance: Tolerance{Rounding: 0x1p-11, TensorCores: true},
	},
	F32: {
		Name: "f32", Bits: 32, StoredAs: F32, KernelCode: 2, CUDAType: 0, load: loadF32, store: storeF32,
	},
	TF32: {
		Name: "tf32", Bits: 32, StoredAs: F32, KernelCode: 2, CUDAType: 0, load: loadF32, store: storeF32,
		// Each input may lose all but 10 bits of its mantissa.
		Tolerance: Tolerance{TensorCores: true, InputRelative: 0x1p-9, InputAbsolute: 0x1p-6},
	},
	E4M3: {
		Name: "e4m3", Bits: 8, StoredAs: E4M3, KernelCode: 3, CUDAType: 28, load: e4m3.load, store: e4m3.store,
		Largest: e4m3.largest(), Tolerance: fp8Tolerance,
	},
	E5M2: {
		Name: "e5m2", Bits: 8, StoredAs: E5M2, KernelCode: 4, CUDAType: 29, load: e5m2.load, store: e5m2.store,
		Largest: e5m2.largest(), Tolerance: fp8Tolerance,
	},
	Int32: {Name: "int32", Bits: 32, StoredAs: Int32, IsIndex: true},
}

// Lookup returns a type's row, if the table has one.
func Lookup[T ~uint8](t T) (row *Type, known bool) {
	if t == 0 || int(t) >= len(table) {
		return nil, false
	}
	return &table[t], true
}

// Of returns the row of a type that has been validated. It panics for an unknown type, which must never
// pass for a known one.
func Of[T ~uint8](t T) *Type {
	row, known := Lookup(t)
	if !known {
		panic(fmt.Sprintf("element: %d is not an element type", uint8(t)))
	}
	return row
}

// All yields every type that a matrix can have, and its row, in the table's order.
func All[T ~uint8]() iter.Seq2[T, *Type] {
	return func(yield func(T, *Type) bool) {
		for t := 1; t < len(table); t++ {
			if !table[t].IsIndex && !yield(T(t), &table[t]) {
				return
			}
		}
	}
}
