package device_test

import (
	"fmt"
	"testing"

	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/host"
	"github.com/gemmtune/gemmtune/internal/operand"
	"github.com/gemmtune/gemmtune/internal/testkit"
)

func ExampleOperands_Scaled() {
	var plain device.Operands
	accumulate := plain.Scaled(1, 1)
	fmt.Println(plain.Alpha(), plain.Beta(), accumulate.Alpha(), accumulate.Beta())
	// Output: 1 0 1 1
}

func TestValidateNamesTheOperandAtFault(t *testing.T) {
	dev := host.Open()
	memory := testkit.Alloc(t, testkit.Stream(t, dev), 1024)
	shape := gemm.Shape{M: 2, N: 3, K: 4, Type: gemm.F32, LDC: 5, Epilogue: gemm.Bias}
	// Each operand ends where the next begins, and C's last row has no padding.
	good := device.Operands{A: memory.Slice(0, 32), B: memory.Slice(32, 80), C: memory.Slice(80, 112), Bias: memory.Slice(112, 124)}
	testkit.OK(t, operand.NewChecker(shape).Check(dev, &good))
	if got := good.Alignment(); got != 16 {
		t.Errorf("the alignment is %d", got)
	}

	for says, spoil := range map[string]func(*device.Operands){
		"C has 31 bytes and needs 32":     func(o *device.Operands) { o.C = o.C.Slice(0, 31) },
		"Bias has 0 bytes and needs 12":   func(o *device.Operands) { o.Bias = device.Buffer{} },
		"B is a slice that runs outside":  func(o *device.Operands) { o.B = memory.Slice(1000, 1048) },
		"A has a null address":            func(o *device.Operands) { o.A = device.Borrow(0, 32) },
		"A is GPU memory":                 func(o *device.Operands) { o.A = device.Borrow(256, 32) },
		"not aligned to 4 bytes":          func(o *device.Operands) { o.A = memory.Slice(202, 234) },
		"Workspace, at":                   func(o *device.Operands) { o.Workspace = memory.Slice(260, 300) },
		"Workspace overlaps A by 8 bytes": func(o *device.Operands) { o.Workspace = memory.Slice(0, 8) },
		"C overlaps B by 4 bytes":         func(o *device.Operands) { o.C = memory.Slice(76, 108) },
	} {
		bad := good
		spoil(&bad)
		testkit.Is(t, operand.NewChecker(shape).Check(dev, &bad), device.ErrInvalidOperand, says)
	}
	shape.Epilogue = gemm.ReLU
	testkit.Is(t, operand.NewChecker(shape).Check(dev, &good), device.ErrInvalidOperand, "the epilogue is relu")
}

func TestAWorkspaceGrowsAndIsReused(t *testing.T) {
	stream := testkit.Stream(t, host.Open())
	var got []device.Buffer
	for _, bytes := range []int{100, 50, 200} {
		testkit.OK(t, stream.WithWorkspace(bytes, func(b device.Buffer) error { got = append(got, b); return nil }))
	}
	if got[0].Len() != 100 || got[1] != got[0].Slice(0, 50) || got[2].Len() != 200 {
		t.Errorf("got %v", got)
	}
}

func TestNestedUsesOfAWorkspaceGetDifferentMemory(t *testing.T) {
	stream := testkit.Stream(t, host.Open())
	testkit.OK(t, stream.WithWorkspace(8, func(outer device.Buffer) error {
		return stream.WithWorkspace(8, func(inner device.Buffer) error {
			if inner == outer {
				t.Error("both got the same")
			}
			return nil
		})
	}))
}
