package input

import (
	"bufio"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/gemmtune/gemmtune/internal/workload"
)

// maxTitle is how many lines may come before a header, comments aside.
const maxTitle = 100

var errUnknownFormat = errors.New("it is no list of shapes with a header such as m,n,k, and no config.json, cuBLASLt log or TunableOp file")

// table is the state of reading CSV or its kin.
type table struct {
	*reader
	buffer    *bufio.Reader // which each line's csv.Reader would otherwise allocate
	title     int           // lines
	delimiter rune
	header    header
	open      strings.Builder // the lines of a row whose quotes are not yet closed
	openedAt  int
}

func (r *reader) table(text io.Reader) error {
	r.kind = List
	t := table{reader: r, buffer: bufio.NewReader(nil)}
	switch err := eachLine(text, t.line); {
	case err != nil:
		return err
	case t.open.Len() > 0:
		return atLine(t.openedAt, errors.New("its quote is never closed"))
	case t.header == nil:
		return errUnknownFormat
	}
	return nil
}

func (t *table) line(number int, line string) error {
	odd := strings.Count(line, `"`)%2 == 1
	switch {
	case t.open.Len()+len(line) > maxLine && t.open.Len() > 0:
		return fmt.Errorf("the quote of line %d is still open: %w", t.openedAt, errLongLine)
	case t.open.Len() > 0:
		if t.open.WriteString("\n" + line); !odd {
			return nil
		}
		line, odd = t.open.String(), false
		t.open.Reset()
	case silent(line):
		return nil
	case t.header == nil:
		return t.seekHeader(line)
	}
	cells, err := t.split(line, t.delimiter)
	if errors.Is(err, csv.ErrQuote) && odd {
		t.openedAt = number
		t.open.WriteString(line)
		return nil
	} else if err != nil {
		return err
	}
	return t.row(cells)
}

func (t *table) split(line string, delimiter rune) ([]string, error) {
	if delimiter != '\t' {
		line = strings.TrimSpace(line)
	}
	t.buffer.Reset(strings.NewReader(line))
	row := csv.NewReader(t.buffer)
	row.Comma, row.TrimLeadingSpace = delimiter, delimiter != '\t'
	cells, err := row.Read()
	if bad, ok := errors.AsType[*csv.ParseError](err); ok {
		return nil, bad.Err // without its line number, which is not the file's
	}
	return cells, err
}

// seekHeader takes a line for the header if some delimiter splits it into columns' names, and else for a title.
func (t *table) seekHeader(line string) (err error) {
	for _, delimiter := range ",;\t| " {
		cells, _ := t.split(line, delimiter) // a title may have any quotes
		known, numbers, words := census(cells)
		// Spaces split any sentence, so there most of the words must be of a kind.
		enough := func(n int) bool { return n >= 2 && 2*n > words || n >= len(required) && delimiter != ' ' }
		if enough(known) {
			t.delimiter = delimiter
			t.header, err = readHeader(cells)
			return err
		} else if numbers >= len(required) && enough(numbers) {
			return errors.New("it has numbers, but no header above it names the columns m, n and k")
		}
	}
	if t.title++; t.title > maxTitle {
		return errUnknownFormat
	}
	return nil
}

// census counts the cells that name a column, that are numbers, and that are not empty.
func census(cells []string) (known, numbers, words int) {
	for _, cell := range cells {
		if cell = strings.TrimSpace(cell); cell == "" {
			continue
		}
		if words++; columnsByName[plain(cell)] != nil {
			known++
		} else if formatted.MatchString(cell) {
			numbers++
		}
	}
	return known, numbers, words
}

func (t *table) row(cells []string) (err error) {
	switch known, numbers, _ := census(cells); {
	case strings.Trim(strings.Join(cells, ""), " \t-:=") == "": // an empty row, or a rule under the header
		return nil
	case numbers == 0 && known >= len(required): // files have been joined
		t.header, err = readHeader(cells)
		return err
	case numbers == 0 && silent(cells[0]) && cells[0] != "": // a spreadsheet has put a comment in quotes
		return nil
	}
	// Delimiters at the end of a line mean nothing, but a short row may have lost a cell anywhere.
	for len(cells) > len(t.header) && strings.TrimSpace(cells[len(cells)-1]) == "" {
		cells = cells[:len(cells)-1]
	}
	if len(cells) > len(t.header) || slices.ContainsFunc(t.header[len(cells):], func(c *column) bool { return c != nil }) {
		return fmt.Errorf("it has %d cells, and the header has %d", len(cells), len(t.header))
	}
	for i, cell := range cells {
		switch c := t.header[i]; {
		case c == nil && i == 0: // the index that pandas and R write
			cells[i] = ""
		case c != nil && (c.name == "name" || c.name == "group"):
			cells[i] = workload.Unescape(cell)
		case t.delimiter == ';': // which is used where the comma marks a fraction
			cells[i] = strings.ReplaceAll(cell, ",", ".")
		}
	}
	return t.addRow(t.header[:len(cells)], cells)
}
