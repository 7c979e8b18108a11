package kernels

import (
	"fmt"

	"github.com/gemmtune/gemmtune/gemm"
)

// Template is a kind of kernel: a C++ template in one source file, and what holds for all of its
// instances.
type Template struct {
	// Alignment is the bytes to which addresses and rows must be aligned.
	Alignment int
	// SplitsK says that the number of splits of K can be chosen at run time.
	SplitsK bool
	// TMA kernels take rows of any length, so long as each starts aligned. They are persistent, so the
	// order of their tiles can be chosen at run time, and so can programmatic dependent launch.
	TMA bool

	name string // in a variant's name
	// source is the file, without ".cuh", and also its namespace.
	source string
	// policy is the type in that file which selects this kind, and tuning the template's last arguments.
	policy string
	tuning func(Tuning) string
	// symbol is part of each kernel's mangled name, by which the builder finds its machine code.
	symbol string
	// instruction has the types that the template takes, and a pattern for what must multiply each.
	instruction map[gemm.Type]string
}

// The templates. Their sources say what each is good for.
var (
	Cooperative = hopper("coop", "Cooperative")
	PingPong    = hopper("pingpong", "PingPong")
	StreamK     = hopper("streamk", "StreamK")

	MMA = ampere("mma", "TensorOp", 16, map[gemm.Type]string{gemm.BF16: `HMMA\.16816\.F32\.BF16 `, gemm.F16: `HMMA\.16816\.F32 `})
	FMA = ampere("simt", "Simt", 4, map[gemm.Type]string{gemm.F32: `FFMA `})
)

func hopper(name, policy string) *Template {
	return &Template{
		Alignment: 16, SplitsK: policy == "StreamK", TMA: true, name: name, source: "sm90", policy: policy, symbol: "device_kernel",
		tuning:      func(t Tuning) string { return fmt.Sprintf("%d, %d, %t", t.Cluster.M, t.Cluster.N, t.Swapped) },
		instruction: map[gemm.Type]string{gemm.BF16: `HGMMA\.64x\d+x16\.F32\.BF16 `, gemm.F16: `HGMMA\.64x\d+x16\.F32 `},
	}
}

func ampere(name, policy string, alignment int, instruction map[gemm.Type]string) *Template {
	return &Template{
		Alignment: alignment, SplitsK: true, name: name, source: "sm80", policy: policy, symbol: "multiply",
		tuning:      func(t Tuning) string { return fmt.Sprintf("%d, %d, %d", t.Warp.M, t.Warp.N, t.Stages) },
		instruction: instruction,
	}
}
