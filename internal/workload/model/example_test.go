package model_test

import (
	"fmt"

	"github.com/gemmtune/gemmtune/internal/workload/model"
)

func ExamplePreset() {
	items, _, err := model.Preset("llama-3.1-8b", model.Options{
		Tokens:         []model.TokenRange{{First: 16, Last: 16}},
		TensorParallel: []int{2},
		Framework:      model.VLLM,
	})
	if err != nil {
		panic(err)
	}
	for _, item := range items {
		fmt.Println(item.Count, item.Shape)
	}
	// Output:
	// 32 16x3072x4096:bf16:nt
	// 32 16x4096x2048:bf16:nt
	// 32 16x14336x4096:bf16:nt
	// 32 16x4096x7168:bf16:nt
	// 1 16x64128x4096:bf16:nt
}
