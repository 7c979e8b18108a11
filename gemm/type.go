package gemm

import (
	"fmt"
	"slices"
	"strings"
)

// Type is the element type of a matrix. Its zero value means "not given".
type Type uint8

// The element types. Whatever the type, products are accumulated in FP32.
const (
	BF16 Type = iota + 1 // bfloat16
	F16                  // IEEE binary16
	F32                  // IEEE binary32, multiplied in full precision
	TF32                 // stored as F32; may be cut to 10 bits of mantissa before multiplying
)

var typeNames = []string{BF16: "bf16", F16: "f16", F32: "f32", TF32: "tf32"}

// Size returns the bytes that an element takes.
func (t Type) Size() int {
	if t == BF16 || t == F16 {
		return 2
	}
	return 4
}

// Stored returns the type as it lies in memory, which differs only for TF32.
func (t Type) Stored() Type {
	if t == TF32 {
		return F32
	}
	return t
}

func (t Type) valid() bool { return BF16 <= t && t <= TF32 }

// String returns "bf16", "f16", "f32" or "tf32".
func (t Type) String() string {
	if !t.valid() {
		return fmt.Sprintf("Type(%d)", uint8(t))
	}
	return typeNames[t]
}

// ParseType is the inverse of [Type.String]. It ignores case.
func ParseType(name string) (Type, error) {
	if i := slices.Index(typeNames, strings.ToLower(name)); i > 0 {
		return Type(i), nil
	}
	return 0, invalid("type %q is none of %s", name, strings.Join(typeNames[1:], ", "))
}

// Epilogue is what follows the scaled product: a bias, an activation, both or neither.
type Epilogue uint8

// The epilogues. A bias has N elements of C's type. GELU is the tanh form.
const (
	None Epilogue = iota
	Bias
	ReLU
	BiasReLU
	GELU
	BiasGELU
)

var epilogueNames = []string{
	None: "none", Bias: "bias", ReLU: "relu", BiasReLU: "bias_relu", GELU: "gelu", BiasGELU: "bias_gelu",
}

// HasBias reports whether the epilogue adds a bias.
func (e Epilogue) HasBias() bool { return e&Bias != 0 }

// Activation returns the epilogue without its bias: None, ReLU or GELU.
func (e Epilogue) Activation() Epilogue { return e &^ Bias }

func (e Epilogue) valid() bool { return e <= BiasGELU }

// String returns "none", "bias", "relu", "gelu", "bias_relu" or "bias_gelu".
func (e Epilogue) String() string {
	if !e.valid() {
		return fmt.Sprintf("Epilogue(%d)", uint8(e))
	}
	return epilogueNames[e]
}

// ParseEpilogue is the inverse of [Epilogue.String]. It ignores case.
func ParseEpilogue(name string) (Epilogue, error) {
	if i := slices.Index(epilogueNames, strings.ToLower(name)); i >= 0 {
		return Epilogue(i), nil
	}
	return 0, invalid("epilogue %q is none of %s", name, strings.Join(epilogueNames, ", "))
}
