package kernels

import (
	"fmt"

	"github.com/gemmtune/gemmtune/gemm"
)

// Template is a kind of CUTLASS kernel. It names a C++ template in src, and states what holds for all of
// that template's instances.
type Template struct {
	// Alignment is the bytes to which addresses and rows must be aligned.
	Alignment int
	// SplitsK says that the split-K factor can be chosen at run time.
	SplitsK bool
	// TMA kernels take rows of any length, so long as each row starts aligned. They are persistent, so the
	// order of their tiles can be chosen at run time. They can also be launched with PDL.
	TMA bool

	// name is the template's part of [Instance.Name].
	name string
	// namespace is the C++ namespace of the Gemm template, and the name of its file without ".cuh".
	namespace string
	// policy is the C++ type that selects this kind of kernel.
	policy string
	// tuning formats the last arguments of the Gemm template.
	tuning func(Tuning) string
	// symbol is part of each kernel's mangled name, by which the builder finds its machine code.
	symbol string
	// instruction has the element types that the template takes. Each value is a regular expression for the
	// instruction that must multiply that type.
	instruction map[gemm.Type]string
}

// Source returns the file in src that defines the template.
func (t *Template) Source() string { return t.namespace + ".cuh" }

// The templates. Their sources say what each is good for.
var (
	Cooperative = hopper(Template{name: "coop", policy: "Cooperative"})
	PingPong    = hopper(Template{name: "pingpong", policy: "PingPong"})
	StreamK     = hopper(Template{name: "streamk", policy: "StreamK", SplitsK: true})

	MMA = ampere(Template{
		name: "mma", policy: "TensorOp", Alignment: 16,
		instruction: map[gemm.Type]string{gemm.BF16: `HMMA\.16816\.F32\.BF16 `, gemm.F16: `HMMA\.16816\.F32 `},
	})
	FMA = ampere(Template{
		name: "simt", policy: "Simt", Alignment: 4,
		instruction: map[gemm.Type]string{gemm.F32: `FFMA `},
	})
)

// hopper fills in what the templates of sm90.cuh have in common.
func hopper(t Template) *Template {
	t.namespace = "sm90"
	t.symbol = "device_kernel"
	t.Alignment = 16
	t.TMA = true
	t.tuning = func(t Tuning) string { return fmt.Sprintf("%d, %d", t.Cluster.M, t.Cluster.N) }
	t.instruction = map[gemm.Type]string{gemm.BF16: `HGMMA\.64x\d+x16\.F32\.BF16 `, gemm.F16: `HGMMA\.64x\d+x16\.F32 `}
	return &t
}

// ampere fills in what the templates of sm80.cuh have in common.
func ampere(t Template) *Template {
	t.namespace = "sm80"
	t.symbol = "multiply"
	t.SplitsK = true
	t.tuning = func(t Tuning) string { return fmt.Sprintf("%d, %d, %d", t.Warp.M, t.Warp.N, t.Stages) }
	return &t
}
