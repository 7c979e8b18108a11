package input

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/workload"
)

// column reads a cell that is not empty into an item.
type column struct {
	name string
	read func(it *workload.Item, cell string) error
}

var required = []string{"m", "n", "k"}

var columns = []column{
	{"name", func(it *workload.Item, cell string) error { it.Name = printable(cell); return nil }},
	{"group", func(it *workload.Item, cell string) error { it.Group = printable(cell); return nil }},
	{"m", func(it *workload.Item, cell string) error { return number(&it.Shape.M, cell, 0) }},
	{"n", func(it *workload.Item, cell string) error { return number(&it.Shape.N, cell, 0) }},
	{"k", func(it *workload.Item, cell string) error { return number(&it.Shape.K, cell, 0) }},
	{"batch", func(it *workload.Item, cell string) error { return number(&it.Shape.Batch, cell, 1) }},
	{"dtype", func(it *workload.Item, cell string) error { return elementType(&it.Shape.Type, cell) }},
	{"out_dtype", func(it *workload.Item, cell string) error { return elementType(&it.Shape.Out, cell) }},
	{"trans_a", func(it *workload.Item, cell string) error { return boolean(&it.Shape.TransA, cell) }},
	{"trans_b", func(it *workload.Item, cell string) error { return boolean(&it.Shape.TransB, cell) }},
	{"lda", func(it *workload.Item, cell string) error { return number(&it.Shape.LDA, cell, 0) }},
	{"ldb", func(it *workload.Item, cell string) error { return number(&it.Shape.LDB, cell, 0) }},
	{"ldc", func(it *workload.Item, cell string) error { return number(&it.Shape.LDC, cell, 0) }},
	{"stride_a", func(it *workload.Item, cell string) error { return stride(&it.Shape.StrideA, cell) }},
	{"stride_b", func(it *workload.Item, cell string) error { return stride(&it.Shape.StrideB, cell) }},
	{"stride_c", func(it *workload.Item, cell string) error { return stride(&it.Shape.StrideC, cell) }},
	{"epilogue", func(it *workload.Item, cell string) error { return epilogue(&it.Shape.Epilogue, cell) }},
	{"count", func(it *workload.Item, cell string) error { return number(&it.Count, cell, 0) }},
	{"notes", func(*workload.Item, string) error { return nil }},
}

var aliases = map[string]string{
	"batchcount": "batch", "type": "dtype", "datatype": "dtype",
	"note": "notes", "comment": "notes", "comments": "notes", "remarks": "notes",
}

var joiners = strings.NewReplacer("_", "", "-", "", " ", "")

// plain makes one word of trans_a, transA and "Trans A".
func plain(name string) string { return joiners.Replace(strings.ToLower(strings.TrimSpace(name))) }

var columnsByName = func() map[string]*column {
	byName := map[string]*column{}
	for i, c := range columns {
		byName[plain(c.name)] = &columns[i]
	}
	for alias, name := range aliases {
		byName[alias] = byName[name]
	}
	return byName
}()

// header is the column of each cell of a row, or nil where that has no name.
type header []*column

func readHeader(names []string) (header, error) {
	var h header
	for _, name := range names {
		switch c := columnsByName[plain(name)]; {
		case strings.TrimSpace(name) == "":
			h = append(h, nil)
		case c == nil: // it may be misspelt, and ignoring it would tune another shape
			return nil, fmt.Errorf("the column %.40q is unknown: the columns are %s,notes", name, strings.TrimSpace(workload.Header))
		case slices.Contains(h, c):
			return nil, fmt.Errorf("the column %s is given twice", c.name)
		default:
			h = append(h, c)
		}
	}
	for _, name := range required {
		if !slices.Contains(h, columnsByName[name]) {
			return nil, fmt.Errorf("it lacks the column %s", name)
		}
	}
	return h, nil
}

// addRow adds a row of a list, which has a cell for each column.
func (r *reader) addRow(h header, cells []string) error {
	item := workload.Item{Shape: gemm.Shape{Type: gemm.BF16}, Count: 1}
	for i, c := range h {
		switch cell := strings.TrimSpace(cells[i]); {
		case c == nil && cell != "":
			return fmt.Errorf("%.40q is in column %d, which has no name", cell, i+1)
		case c != nil && cell != "":
			if err := c.read(&item, cell); err != nil {
				return fmt.Errorf("%s: %w", c.name, err)
			}
		case c != nil && slices.Contains(required, c.name):
			return fmt.Errorf("%s is empty", c.name)
		}
	}
	if strings.EqualFold(item.Name, "total") || strings.EqualFold(item.Group, "total") {
		return errors.New("this looks like a row of totals: remove it, or give it another name")
	}
	if s := &item.Shape; s.StrideC == gemm.Broadcast {
		if s.StrideC = 0; s.Batch > 1 && !s.Empty() {
			return errors.New("stride_c is 0, so every product of the batch would write the same C")
		}
	}
	if !r.ColumnMajor {
		return r.set.Add(item)
	}
	item.Shape = rowMajor(item.Shape)
	if err := r.set.Add(item); err != nil {
		return fmt.Errorf("%w (in row-major terms, with A and B swapped)", err)
	}
	return nil
}

// rowMajor returns the shape of a column-major call. Its memory holds the row-major Cᵀ = op(B)ᵀ·op(A)ᵀ.
func rowMajor(s gemm.Shape) gemm.Shape {
	s.M, s.N = s.N, s.M
	s.TransA, s.TransB = s.TransB, s.TransA
	s.LDA, s.LDB = s.LDB, s.LDA
	s.StrideA, s.StrideB = s.StrideB, s.StrideA
	return s
}
