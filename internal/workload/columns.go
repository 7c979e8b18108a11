package workload

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/gemmtune/gemmtune/gemm"
)

// Columns is a set of CSV columns in which shapes are written. Each set is the one before it, with more columns at
// the end.
//
// A release refuses a column that it does not know. So a list is written with the smallest set that describes its
// shapes, and stays readable by every release that can run them.
type Columns int

// The sets of columns, from the smallest to the largest.
const (
	DenseColumns Columns = iota
	FP8Columns
	GroupedColumns

	// AllColumns is the largest set.
	AllColumns = Columns(len(addedColumns) - 1)
)

// addedColumns has the columns that each set adds to the one before it.
var addedColumns = [...]struct {
	names []string
	// cells returns the cells of an item whose shape is canonical, or nil if the shape does not need the columns.
	cells func(Item) []string
}{
	DenseColumns: {
		strings.Fields("m n k batch dtype out_dtype trans_a trans_b lda ldb ldc stride_a stride_b stride_c epilogue count"),
		denseCells,
	},
	FP8Columns:     {[]string{"type_b", "scale_a", "scale_b"}, fp8Cells},
	GroupedColumns: {[]string{"groups"}, groupedCells},
}

func denseCells(it Item) []string {
	s := it.Shape
	return formatCells(s.M, s.N, s.K, s.Batch, s.Type, s.Out, s.TransA, s.TransB, s.LDA, s.LDB, s.LDC,
		strideCell(s.StrideA), strideCell(s.StrideB), s.StrideC, s.Epilogue, it.Count)
}

func fp8Cells(it Item) []string {
	if !it.Shape.Type.HasScales() {
		return nil
	}
	return formatCells(it.Shape.B().Type, it.Shape.ScaleA, it.Shape.ScaleB)
}

func groupedCells(it Item) []string {
	if it.Shape.Groups == 0 {
		return nil
	}
	return formatCells(it.Shape.Groups)
}

func formatCells(values ...any) []string {
	cells := make([]string, len(values))
	for i, value := range values {
		cells[i] = fmt.Sprint(value)
	}
	return cells
}

// strideCell formats a batch stride. A broadcast is written as 0, as in cuBLAS. The stride of an empty matrix really
// is zero, so it is written as an empty cell, which does not read back as a broadcast.
func strideCell(stride int) string {
	switch stride {
	case gemm.Broadcast:
		return "0"
	case 0:
		return ""
	}
	return strconv.Itoa(stride)
}

// columnsFor returns the smallest set that describes all the items.
func columnsFor(items ...Item) Columns {
	for c := AllColumns; c > DenseColumns; c-- {
		if slices.ContainsFunc(items, func(it Item) bool { return addedColumns[c].cells(it) != nil }) {
			return c
		}
	}
	return DenseColumns
}

// Names returns the names of the set's columns, in order. They do not include the labels, name and group.
func (c Columns) Names() (names []string) {
	for _, added := range addedColumns[:c+1] {
		names = append(names, added.names...)
	}
	return names
}

// MissHeader returns the line that names the set's columns in a miss file.
func (c Columns) MissHeader() string { return strings.Join(c.Names(), ",") + "\n" }

// Header returns the first line that [WriteCSV] writes for shapes that need the set.
func (c Columns) Header() string { return "name,group," + c.MissHeader() }

// cells returns an item's cell for each of the set's columns. Those that its shape does not need are empty.
func (c Columns) cells(it Item) (row []string) {
	it.Shape = it.Shape.Canonical()
	for _, added := range addedColumns[:c+1] {
		cells := make([]string, len(added.names))
		copy(cells, added.cells(it))
		row = append(row, cells...)
	}
	return row
}
