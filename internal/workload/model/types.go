package model

import (
	"fmt"
	"strings"

	"github.com/gemmtune/gemmtune/gemm"
)

var typeNames = map[string]gemm.Type{
	"bf16": gemm.BF16, "bfloat16": gemm.BF16,
	"f16": gemm.F16, "fp16": gemm.F16, "float16": gemm.F16, "half": gemm.F16,
	"f32": gemm.F32, "fp32": gemm.F32, "float32": gemm.F32, "float": gemm.F32, "single": gemm.F32,
	"tf32": gemm.TF32, "tfloat32": gemm.TF32,
}

// ParseType is [gemm.ParseType], and also takes the names that frameworks use, such as half and torch.bfloat16.
func ParseType(name string) (gemm.Type, error) {
	if t, known := typeNames[strings.TrimPrefix(strings.ToLower(name), "torch.")]; known {
		return t, nil
	}
	return 0, fmt.Errorf("type %.40q is none of bf16, f16, f32, tf32", name)
}
