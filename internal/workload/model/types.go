package model

import (
	"fmt"
	"strings"

	"github.com/gemmtune/gemmtune/gemm"
)

// typeNames maps the lower-case names of the element types, including those that frameworks use.
var typeNames = map[string]gemm.Type{
	"bf16": gemm.BF16, "bfloat16": gemm.BF16,
	"f16": gemm.F16, "fp16": gemm.F16, "float16": gemm.F16, "half": gemm.F16,
	"f32": gemm.F32, "fp32": gemm.F32, "float32": gemm.F32, "float": gemm.F32, "single": gemm.F32,
	"tf32": gemm.TF32, "tfloat32": gemm.TF32,
}

// ParseType is like [gemm.ParseType], but also accepts the names that frameworks use, such as half and
// torch.bfloat16. Any other name is an error.
func ParseType(name string) (gemm.Type, error) {
	key := strings.TrimPrefix(strings.ToLower(name), "torch.")
	if t, known := typeNames[key]; known {
		return t, nil
	}
	return 0, fmt.Errorf("type %.40q is none of bf16, f16, f32, tf32", name)
}
