package gemm

import (
	"fmt"
	"slices"
	"strings"
)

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
