// Package workload reads lists of shapes from users' files, and records them.
package workload

import (
	"bufio"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/gemmtune/gemmtune/gemm"
)

// Item is one row of a workload.
type Item struct {
	Name, Group string
	Shape       gemm.Shape // valid and canonical
	Count       int        // how often the workload runs it
}

// column reads a cell that is not empty into an item.
type column struct {
	name string
	read func(it *Item, cell string) error
}

var required = []string{"m", "n", "k"}

var columns = []column{
	{"name", func(it *Item, cell string) error { it.Name = cell; return nil }},
	{"group", func(it *Item, cell string) error { it.Group = cell; return nil }},
	{"m", func(it *Item, cell string) error { return number(&it.Shape.M, cell, 0) }},
	{"n", func(it *Item, cell string) error { return number(&it.Shape.N, cell, 0) }},
	{"k", func(it *Item, cell string) error { return number(&it.Shape.K, cell, 0) }},
	{"batch", func(it *Item, cell string) error { return number(&it.Shape.Batch, cell, 1) }},
	{"dtype", func(it *Item, cell string) (err error) { it.Shape.Type, err = gemm.ParseType(cell); return err }},
	{"out_dtype", func(it *Item, cell string) (err error) { it.Shape.Out, err = gemm.ParseType(cell); return err }},
	{"trans_a", func(it *Item, cell string) error { return boolean(&it.Shape.TransA, cell) }},
	{"trans_b", func(it *Item, cell string) error { return boolean(&it.Shape.TransB, cell) }},
	{"lda", func(it *Item, cell string) error { return number(&it.Shape.LDA, cell, 0) }},
	{"ldb", func(it *Item, cell string) error { return number(&it.Shape.LDB, cell, 0) }},
	{"ldc", func(it *Item, cell string) error { return number(&it.Shape.LDC, cell, 0) }},
	{"stride_a", func(it *Item, cell string) error { return inputStride(&it.Shape.StrideA, cell) }},
	{"stride_b", func(it *Item, cell string) error { return inputStride(&it.Shape.StrideB, cell) }},
	{"stride_c", func(it *Item, cell string) error { return number(&it.Shape.StrideC, cell, 0) }},
	{"epilogue", func(it *Item, cell string) (err error) { it.Shape.Epilogue, err = gemm.ParseEpilogue(cell); return err }},
	{"count", func(it *Item, cell string) error { return number(&it.Count, cell, 0) }},
}

func number(field *int, cell string, least int) (err error) {
	if *field, err = strconv.Atoi(cell); errors.Is(err, strconv.ErrRange) {
		return fmt.Errorf("%.40q is out of range", cell)
	} else if err != nil || *field < least {
		return fmt.Errorf("%.40q is not a whole number of %d or more", cell, least)
	}
	return nil
}

// inputStride reads zero as cuBLAS does: every product of the batch gets the same matrix.
func inputStride(field *int, cell string) error {
	err := number(field, cell, 0)
	if *field == 0 {
		*field = gemm.Broadcast
	}
	return err
}

func boolean(field *bool, cell string) (err error) {
	if *field, err = strconv.ParseBool(strings.ToLower(cell)); err != nil {
		return fmt.Errorf("%.40q is neither true nor false", cell)
	}
	return nil
}

// ReadCSV reads a shape CSV. An error names the line and column at fault.
func ReadCSV(r io.Reader) ([]Item, error) {
	// Spreadsheets start with a byte-order mark, and PowerShell writes UTF-16.
	text := bufio.NewReader(transform.NewReader(r, unicode.BOMOverride(unicode.UTF8.NewDecoder())))
	table := csv.NewReader(text)
	table.Comment, table.TrimLeadingSpace, table.FieldsPerRecord = '#', true, -1

	var header []column
	var items []Item
	for {
		cells, err := table.Read()
		switch {
		case errors.Is(err, io.EOF) && header == nil:
			return nil, errors.New("it is empty: a shape CSV starts with a header such as m,n,k")
		case errors.Is(err, io.EOF):
			return items, nil
		case err != nil:
			return nil, err
		case strings.TrimSpace(strings.Join(cells, "")) == "":
			continue
		case header == nil:
			header, err = readHeader(cells)
		case slices.EqualFunc(cells, header, func(cell string, c column) bool { return cell == c.name }):
			continue // files have been joined
		default:
			var item Item
			item, err = readItem(header, cells)
			items = append(items, item)
		}
		if err != nil {
			line, _ := table.FieldPos(0)
			return nil, fmt.Errorf("line %d: %w", line, err)
		}
	}
}

func readHeader(cells []string) ([]column, error) {
	var known, given []string
	for _, c := range columns {
		known = append(known, c.name)
	}
	var header []column
	for _, cell := range cells {
		name := strings.ToLower(strings.TrimSpace(cell))
		// An unknown column may be a misspelt one, and ignoring it would tune another shape.
		i := slices.Index(known, name)
		if i < 0 {
			return nil, fmt.Errorf("the column %.40q is unknown: the header takes %s", cell, strings.Join(known, ","))
		}
		if slices.Contains(given, name) {
			return nil, fmt.Errorf("the column %s is given twice", name)
		}
		header, given = append(header, columns[i]), append(given, name)
	}
	for _, name := range required {
		if !slices.Contains(given, name) {
			return nil, fmt.Errorf("the header lacks the column %s", name)
		}
	}
	return header, nil
}

func readItem(header []column, cells []string) (Item, error) {
	if len(cells) != len(header) {
		return Item{}, fmt.Errorf("it has %d cells, and the header has %d", len(cells), len(header))
	}
	item, zeroStrideC := Item{Shape: gemm.Shape{Type: gemm.BF16}, Count: 1}, false
	for i, c := range header {
		cell := strings.TrimSpace(cells[i])
		if cell == "" {
			if slices.Contains(required, c.name) {
				return Item{}, fmt.Errorf("%s is empty", c.name)
			}
			continue
		}
		if err := c.read(&item, cell); err != nil {
			return Item{}, fmt.Errorf("%s: %w", c.name, err)
		}
		zeroStrideC = zeroStrideC || c.name == "stride_c" && item.Shape.StrideC == 0
	}
	if zeroStrideC && item.Shape.Batch > 1 && !item.Shape.Empty() {
		return Item{}, errors.New("stride_c is 0, so every product of the batch would write the same C")
	}
	if err := item.Shape.Validate(); err != nil {
		return Item{}, err
	}
	item.Shape = item.Shape.Canonical()
	return item, nil
}
