package gemm

import (
	"fmt"
	"strings"

	"github.com/gemmtune/gemmtune/internal/element"
)

// Type is the element type of a matrix. Its zero value means "not given".
type Type uint8

// The element types. Products are accumulated in FP32, except that tensor cores first sum up to 128 products of
// FP8 in a narrower format of their own.
const (
	BF16 Type = element.BF16 // bfloat16
	F16  Type = element.F16  // IEEE binary16
	F32  Type = element.F32  // IEEE binary32, multiplied in full precision
	TF32 Type = element.TF32 // stored as F32; may be cut to 10 bits of mantissa before multiplying
	E4M3 Type = element.E4M3 // FP8 with 3 bits of mantissa, up to 448; for A and B only
	E5M2 Type = element.E5M2 // FP8 with 2 bits of mantissa, up to 57344; for A and B only
)

// Int32 is the type of [Shape.GroupEnds]. No matrix can have it.
const Int32 Type = element.Int32

// Bits returns the size of an element in bits, or 0 for an unknown type.
func (t Type) Bits() int {
	if row, known := element.Lookup(t); known {
		return row.Bits
	}
	return 0
}

// Size returns the size of an element in bytes, or 0 for an unknown type.
func (t Type) Size() int { return t.Bits() / 8 }

// Stored returns the type as it lies in memory, which differs only for TF32.
func (t Type) Stored() Type {
	if row, known := element.Lookup(t); known {
		return Type(row.StoredAs)
	}
	return t
}

// HasScales reports whether an operand of the type comes with scales, as E4M3 and E5M2 do. See [Scaling].
func (t Type) HasScales() bool {
	row, known := element.Lookup(t)
	return known && row.Largest != 0
}

func (t Type) valid() bool {
	row, known := element.Lookup(t)
	return known && !row.IsIndex
}

// String returns "bf16", "f16", "f32", "tf32", "e4m3", "e5m2" or "int32".
func (t Type) String() string {
	if row, known := element.Lookup(t); known {
		return row.Name
	}
	return fmt.Sprintf("Type(%d)", uint8(t))
}

// ParseType is the inverse of [Type.String] for the types of matrices. It ignores case.
func ParseType(name string) (Type, error) {
	var names []string
	for t, row := range element.All[Type]() {
		if row.Name == strings.ToLower(name) {
			return t, nil
		}
		names = append(names, row.Name)
	}
	return 0, invalid("type %q is none of %s", name, strings.Join(names, ", "))
}
