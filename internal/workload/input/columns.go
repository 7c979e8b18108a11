package input

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/blas"
	"github.com/gemmtune/gemmtune/internal/workload"
)

// column is a column of a list of shapes, or the key of that name in JSON.
type column struct {
	name string
	// read parses a cell, which is never empty, and stores its value in the item.
	read func(it *workload.Item, cell string) error
}

var requiredColumns = []string{"m", "n", "k"}

var columns = []column{
	{"name", func(it *workload.Item, cell string) error { return setText(&it.Name, cell) }},
	{"group", func(it *workload.Item, cell string) error { return setText(&it.Group, cell) }},
	{"m", func(it *workload.Item, cell string) error { return setNumber(&it.Shape.M, cell, 0) }},
	{"n", func(it *workload.Item, cell string) error { return setNumber(&it.Shape.N, cell, 0) }},
	{"k", func(it *workload.Item, cell string) error { return setNumber(&it.Shape.K, cell, 0) }},
	{"batch", func(it *workload.Item, cell string) error { return setNumber(&it.Shape.Batch, cell, 1) }},
	{"dtype", func(it *workload.Item, cell string) error { return setType(&it.Shape.Type, cell) }},
	{"out_dtype", func(it *workload.Item, cell string) error { return setType(&it.Shape.Out, cell) }},
	{"trans_a", func(it *workload.Item, cell string) error { return setBool(&it.Shape.TransA, cell) }},
	{"trans_b", func(it *workload.Item, cell string) error { return setBool(&it.Shape.TransB, cell) }},
	{"lda", func(it *workload.Item, cell string) error { return setNumber(&it.Shape.LDA, cell, 0) }},
	{"ldb", func(it *workload.Item, cell string) error { return setNumber(&it.Shape.LDB, cell, 0) }},
	{"ldc", func(it *workload.Item, cell string) error { return setNumber(&it.Shape.LDC, cell, 0) }},
	{"stride_a", func(it *workload.Item, cell string) error { return setStride(&it.Shape.StrideA, cell) }},
	{"stride_b", func(it *workload.Item, cell string) error { return setStride(&it.Shape.StrideB, cell) }},
	{"stride_c", func(it *workload.Item, cell string) error { return setStride(&it.Shape.StrideC, cell) }},
	{"epilogue", func(it *workload.Item, cell string) error { return setEpilogue(&it.Shape.Epilogue, cell) }},
	{"count", func(it *workload.Item, cell string) error { return setNumber(&it.Count, cell, 0) }},
	{"type_b", func(it *workload.Item, cell string) error { return setType(&it.Shape.TypeB, cell) }},
	{"scale_a", func(it *workload.Item, cell string) error { return setScaling(&it.Shape.ScaleA, cell) }},
	{"scale_b", func(it *workload.Item, cell string) error { return setScaling(&it.Shape.ScaleB, cell) }},
	{"groups", func(it *workload.Item, cell string) error { return setGroups(&it.Shape.Groups, cell) }},
	{"notes", func(*workload.Item, string) error { return nil }},
}

// columnAliases maps other names for columns to their usual names. Both are in normalized form.
var columnAliases = map[string]string{
	"batchcount": "batch", "type": "dtype", "datatype": "dtype", "dtypeb": "typeb",
	"note": "notes", "comment": "notes", "comments": "notes", "remarks": "notes",
}

var wordSeparators = strings.NewReplacer("_", "", "-", "", " ", "")

// normalizeName returns a column's name in lower case and without separators, so that trans_a, transA and "Trans A"
// are equal.
func normalizeName(name string) string {
	return wordSeparators.Replace(strings.ToLower(strings.TrimSpace(name)))
}

// columnsByName maps each normalized name and alias to its column.
var columnsByName = func() map[string]*column {
	byName := map[string]*column{}
	for i, c := range columns {
		byName[normalizeName(c.name)] = &columns[i]
	}
	for alias, name := range columnAliases {
		byName[alias] = byName[name]
	}
	return byName
}()

// ignoredColumn stands for each column that is passed over.
var ignoredColumn = &column{read: func(*workload.Item, string) error { return nil }}

// indexName matches the normalized name of a column that only numbers the rows.
var indexName = regexp.MustCompile(`^(#|unnamed:0)$`)

// ignores reports whether a column is passed over.
func (r *reader) ignores(name string) bool {
	name = normalizeName(name)
	return indexName.MatchString(name) ||
		slices.ContainsFunc(r.IgnoredColumns, func(ignored string) bool { return normalizeName(ignored) == name })
}

// header gives the column of each cell of a row. An element is nil where the header's own cell is empty.
type header []*column

// parseHeader looks up the columns that a header names. An unknown, repeated or missing column is an error.
func (r *reader) parseHeader(names []string) (header, error) {
	var h header
	for _, name := range names {
		c := columnsByName[normalizeName(name)]
		switch {
		case strings.TrimSpace(name) == "":
			h = append(h, nil)
		case r.ignores(name):
			h = append(h, ignoredColumn)
		case c == nil: // the name may be misspelt, and ignoring its column would tune the wrong shapes
			known := strings.TrimSpace(workload.AllColumns.Header())
			return nil, fmt.Errorf("the column %.40q is unknown: the columns are %s,notes; "+
				"to pass over others, name them in --ignore-columns", name, known)
		case slices.Contains(h, c):
			return nil, fmt.Errorf("the column %s is given twice", c.name)
		default:
			h = append(h, c)
		}
	}

	for _, name := range requiredColumns {
		if !h.has(name) {
			return nil, fmt.Errorf("the required column %s is missing", name)
		}
	}
	r.lacks = r.lacks.Or(h.lacks())
	return h, nil
}

func (h header) has(normalizedName string) bool {
	return slices.Contains(h, columnsByName[normalizedName])
}

func (h header) lacks() Lacks {
	return Lacks{Type: !h.has("dtype"), Layout: !h.has("transa") && !h.has("transb")}
}

// parseRow returns the item that a row describes. The row must have a cell for each column of the header.
// An empty cell leaves its column's default.
func (h header) parseRow(cells []string, defaults gemm.Shape) (workload.Item, error) {
	item := workload.Item{Shape: gemm.Shape{Type: gemm.BF16}, Count: 1}
	lacks := h.lacks()
	if lacks.Type {
		item.Shape.Type = cmp.Or(defaults.Type, gemm.BF16)
	}
	if lacks.Layout {
		item.Shape.TransA, item.Shape.TransB = defaults.TransA, defaults.TransB
	}
	for i, c := range h {
		cell := strings.TrimSpace(cells[i])
		switch {
		case c == nil && cell != "":
			return item, fmt.Errorf("%.40q is in column %d, which has no name", cell, i+1)
		case c != nil && cell != "":
			if err := c.read(&item, cell); err != nil {
				return item, fmt.Errorf("%s: %w", c.name, err)
			}
		case c != nil && slices.Contains(requiredColumns, c.name):
			return item, fmt.Errorf("%s is empty", c.name)
		}
	}

	if strings.EqualFold(item.Name, "total") || strings.EqualFold(item.Group, "total") {
		return item, errors.New("this looks like a row of totals: remove it, or give it another name")
	}

	// C cannot be broadcast. A stride of 0 is harmless where at most one matrix is written, so there it means packed.
	if item.Shape.StrideC == gemm.Broadcast {
		item.Shape.StrideC = 0
		if item.Shape.Batch > 1 && !item.Shape.Empty() {
			return item, errors.New("stride_c is 0, so every GEMM of the batch would write the same C")
		}
		if item.Shape.GroupsDivideK() && item.Shape.Groups > 1 && !item.Shape.Empty() {
			return item, errors.New("stride_c is 0, so every group would write the same C")
		}
	}
	return item, nil
}

// addRow parses a row of a table or a JSON list, and adds its item to the workload.
func (r *reader) addRow(h header, cells []string) error {
	item, err := h.parseRow(cells, r.Defaults)
	if err != nil {
		return err
	}
	r.noteNumericLabel(h, item)
	if !r.ColumnMajor {
		return r.set.Add(item)
	}

	// Swapping M with N would make the groups divide the wrong size.
	if item.Shape.Groups > 0 {
		return errors.New("a grouped shape has no column-major form: put it in a row-major list of its own")
	}

	item.Shape = blas.ToRowMajor(item.Shape)
	if err := r.set.Add(item); err != nil {
		return fmt.Errorf("%w (in row-major terms, with A and B swapped)", err)
	}
	return nil
}

// noteNumericLabel warns, once for each input, of a number in the column group where there is no column groups.
// One missing letter would otherwise turn a grouped shape into a dense one. It is not an error, because a number is
// a valid label.
func (r *reader) noteNumericLabel(h header, item workload.Item) {
	if r.notedNumericLabel || item.Group == "" || h.has("groups") {
		return
	}
	var groups int
	if setNumber(&groups, item.Group, 1) != nil || groups > gemm.MaxGroups {
		return
	}
	r.notedNumericLabel = true
	r.notes = append(r.notes, fmt.Sprintf("the column group is only a label, so %.40q there does not make a shape grouped: "+
		"for a number of experts, name the column groups", item.Group))
}
