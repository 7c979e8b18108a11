package gemm

import (
	"fmt"
	"slices"
	"strings"
)

// Epilogue is what follows the scaled product: a bias, an activation, both or neither.
type Epilogue uint8

// The epilogues. A bias has N elements of C's type. GELU is the tanh form, and SiLU is x·sigmoid(x).
//
// SwiGLU takes the first N/2 columns of the product as the gate, and the others as the up projection, which is how
// fused checkpoints store their weights. C is then M×N/2, and holds silu(gate)·up. Beta must be zero.
const (
	None Epilogue = iota
	Bias
	ReLU
	BiasReLU
	GELU
	BiasGELU
	SiLU
	BiasSiLU
	SwiGLU
	BiasSwiGLU
)

var epilogueNames = []string{
	None: "none", Bias: "bias", ReLU: "relu", BiasReLU: "bias_relu", GELU: "gelu", BiasGELU: "bias_gelu",
	SiLU: "silu", BiasSiLU: "bias_silu", SwiGLU: "swiglu", BiasSwiGLU: "bias_swiglu",
}

// HasBias reports whether the epilogue adds a bias.
func (e Epilogue) HasBias() bool { return e&Bias != 0 }

// Activation returns the epilogue without its bias: None, ReLU, GELU, SiLU or SwiGLU.
func (e Epilogue) Activation() Epilogue { return e &^ Bias }

// Gated reports whether the epilogue makes each column of C from two columns of the product, as SwiGLU does.
func (e Epilogue) Gated() bool { return e.Activation() == SwiGLU }

func (e Epilogue) valid() bool { return e <= BiasSwiGLU }

// String returns the epilogue's name in a key, such as "none", "bias", "gelu" or "bias_swiglu".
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
