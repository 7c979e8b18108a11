package operand

import (
	"reflect"
	"slices"
	"testing"

	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
)

// A buffer that is added to device.Operands and not to the table would be neither validated nor ordered.
func TestEveryBufferOfTheOperandsHasARow(t *testing.T) {
	for field := range reflect.TypeFor[device.Operands]().Fields() {
		if field.Type != reflect.TypeFor[device.Buffer]() || field.Name == "Workspace" {
			continue
		}
		i := slices.IndexFunc(Table[:], func(o Operand) bool { return o.Name == field.Name })
		if i < 0 {
			t.Errorf("the table has no row for Operands.%s", field.Name)
			continue
		}

		var o device.Operands
		misaligned := device.Borrow(device.Alignment+2, 2)
		reflect.ValueOf(&o).Elem().FieldByName(field.Name).Set(reflect.ValueOf(misaligned))
		if *Buffers(&o)[i] != misaligned {
			t.Errorf("Buffers does not return Operands.%s", field.Name)
		}
		isExempt := i == ScaleA || i == ScaleB || i == GroupEnds
		if counts := o.Alignment() == 2; counts == isExempt {
			t.Errorf("Operands.Alignment is %d when Operands.%s is misaligned", o.Alignment(), field.Name)
		}
	}
}

func TestAGEMMWritesOnlyCAndTheWorkspace(t *testing.T) {
	at := func(address uintptr) device.Buffer { return device.Borrow(address, 1) }
	o := device.Operands{A: at(1), B: at(2), Bias: at(3), C: at(4), Workspace: at(5), ScaleA: at(6), ScaleB: at(7), GroupEnds: at(8)}
	o.Residual = at(9)
	access := Access(&o, new(AccessBuffers))
	if !slices.Equal(access.Reads, []device.Buffer{o.A, o.B, o.Bias, o.ScaleA, o.ScaleB, o.GroupEnds, o.Residual}) || !slices.Equal(access.Writes, []device.Buffer{o.C, o.Workspace}) {
		t.Errorf("got %+v", access)
	}
}

func TestEachRowAgreesWithItsLayout(t *testing.T) {
	sizes := map[Axis]int{NoAxis: 1, M: 2, N: 3, K: 5}
	for _, key := range []string{"2x3x5:nn", "2x3x5:nt", "2x3x5:tn", "2x3x5:tt"} {
		shape, err := gemm.Parse(key + ":e4m3:batch=2:epilogue=bias")
		if err != nil {
			t.Fatal(err)
		}
		for i, o := range Table {
			if i == GroupEnds || o.Optional {
				continue // a batch needs neither
			}
			if rows, cols := o.Axes(shape); o.Layout(shape).Rows != sizes[rows] || o.Layout(shape).Cols != sizes[cols] {
				t.Errorf("%s of %s has the axes %d and %d, but the layout %+v", o.Name, key, rows, cols, o.Layout(shape))
			}
			if !o.IsMatrix() {
				continue
			}
			padded := shape
			ld, stride := o.Strides(&padded)
			*ld, *stride = 7, 100
			if got := o.Layout(padded); got.LD != 7 || got.Stride != 100 {
				t.Errorf("with its strides set, %s of %s has the layout %+v", o.Name, key, got)
			}
		}
	}
}
