package input

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/blas"
	"github.com/gemmtune/gemmtune/internal/workload"
	"github.com/gemmtune/gemmtune/internal/workload/model"
)

// dialect is the table of another tool, whose columns have meanings of their own. A program wrote its header,
// so the columns that the dialect does not read are results and settings, and not misspellings.
type dialect struct {
	// signature is the normalized names that a header must have, besides m, n and k.
	signature []string
	// complete sets all of a shape but M, N and K. It returns a skipReason for a GEMM that cannot be run.
	complete func(*gemm.Shape, namedRow) error
}

// namedRow maps the normalized name of each column to its cell.
type namedRow map[string]string

var dialects = []dialect{
	{[]string{"bias", "dtype", "outdtype", "scaleab"}, completeAITER},
	{[]string{"provider", "operationkind", "a", "b", "c"}, completeCUTLASS},
}

// dialectTable reads the rows below a dialect's header.
type dialectTable struct {
	dialect
	names []string // normalized
}

// findDialect returns the table that a header starts, or nil if the header is no dialect's.
func findDialect(cells []string) *dialectTable {
	var names []string
	for _, cell := range cells {
		names = append(names, normalizeName(cell))
	}
	isMissing := func(name string) bool { return !slices.Contains(names, name) }
	for _, d := range dialects {
		if !slices.ContainsFunc(slices.Concat(requiredColumns, d.signature), isMissing) {
			return &dialectTable{d, names}
		}
	}
	return nil
}

// addDialectRow adds a row's shape. Such a table may have a row for each kernel, so its rows do not count calls.
func (r *reader) addDialectRow(table *dialectTable, cells []string) error {
	row := namedRow{}
	for i, cell := range cells {
		row[table.names[i]] = strings.TrimSpace(cell)
	}

	var s gemm.Shape
	for i, size := range []*int{&s.M, &s.N, &s.K} {
		if err := setNumber(size, row[requiredColumns[i]], 0); err != nil {
			return fmt.Errorf("%s: %w", requiredColumns[i], err)
		}
	}
	if err := table.complete(&s, row); err != nil {
		return err
	}
	if s.Validate() != nil {
		return errUnrunnable
	}

	s = s.Canonical()
	if r.listedByDialect[s] {
		return nil
	}
	r.listedByDialect[s] = true
	return r.set.Add(workload.Item{Shape: s, Count: 1})
}

// parseOthersType parses the name of a type in another tool's output, where an unknown one is no mistake.
func parseOthersType(name string) (gemm.Type, error) {
	t, err := model.ParseType(name)
	switch {
	case err == nil:
		return t, nil
	case strings.Contains(name, "fnuz"):
		return 0, errFNUZ
	}
	return 0, blas.ErrOtherTypes
}

// completeAITER reads a row of the linear layers that AMD's AITER tunes. Their weights are N×K.
func completeAITER(s *gemm.Shape, row namedRow) error {
	var hasBias bool
	if err := setBool(&hasBias, row["bias"]); err != nil {
		return fmt.Errorf("bias: %w", err)
	}
	if hasBias {
		s.Epilogue = gemm.Bias
	}

	var errIn, errOut error
	s.Type, errIn = parseOthersType(row["dtype"])
	s.Out, errOut = parseOthersType(row["outdtype"])
	s.TransB = true
	return cmp.Or(errIn, errOut)
}

// completeCUTLASS reads a row of the report of CUTLASS's profiler. Its older releases have no D apart from C.
func completeCUTLASS(s *gemm.Shape, row namedRow) error {
	if row["operationkind"] != "gemm" {
		return errOperator
	}
	if err := setNumber(&s.Batch, cmp.Or(row["batchcount"], "1"), 1); err != nil {
		return fmt.Errorf("batch_count: %w", err)
	}
	a, errA := parseCUTLASSTensor(row["a"])
	b, errB := parseCUTLASSTensor(row["b"])
	d, errD := parseCUTLASSTensor(cmp.Or(row["d"], row["c"]))
	if err := cmp.Or(errA, errB, errD); err != nil {
		return err
	}

	s.Type, s.TypeB, s.Out = a.Type, b.Type, d.Type
	if s.Type == gemm.F32 && s.TypeB == gemm.F32 && row["opclass"] == "tensorop" {
		s.Type, s.TypeB = gemm.TF32, gemm.TF32
	}
	// A matrix that is stored in another order than D is its own transpose in D's order.
	s.TransA, s.TransB = a.RowMajor != d.RowMajor, b.RowMajor != d.RowMajor
	if !d.RowMajor {
		*s = blas.ToRowMajor(*s)
	}
	return nil
}

// parseCUTLASSTensor parses a type and an order, such as f16:column.
func parseCUTLASSTensor(cell string) (blas.Matrix, error) {
	name, order, _ := strings.Cut(cell, ":")
	if order != "row" && order != "column" {
		return blas.Matrix{}, blas.ErrLayout
	}
	if strings.HasPrefix(name, "fe") { // The profiler calls the FP8 types fe4m3 and fe5m2.
		name = name[len("f"):]
	}
	t, err := parseOthersType(name)
	return blas.Matrix{Type: t, RowMajor: order == "row"}, err
}
