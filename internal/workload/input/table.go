package input

import (
	"bufio"
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/gemmtune/gemmtune/internal/workload"
)

// maxTitleLines is how many lines may come before the header, not counting comments and blank lines.
const maxTitleLines = 100

// delimiters are the characters that may separate cells, in the order in which they are tried on the header.
const delimiters = ",;\t| "

var errUnknownFormat = errors.New("the format is unknown: expected a list of shapes with a header such as m,n,k, " +
	"a config.json, a log of cuBLASLt or cuBLAS, or a TunableOp file")

// tableReader reads a list of shapes, line by line, from delimited text such as CSV, TSV or a Markdown table.
type tableReader struct {
	*reader
	buffer       *bufio.Reader // reused, because each line's csv.Reader would otherwise allocate its own
	titleLines   int           // the number of lines so far that came before the header
	delimiter    rune
	header       header        // nil until the header is found
	dialect      *dialectTable // nil unless the header is another tool's
	missFile     missFileMender
	hasOwnHeader bool // whether some header is not a dialect's
	lineNumber   int
	// commentedRows counts the comments that would be whole rows without their #.
	commentedRows, firstCommentedRow int
	// heldHeader has the cells of a comment since the last row that may be a header, or is nil.
	heldHeader    []string
	heldDelimiter rune

	// A quoted cell may span lines. Until its quote closes, pendingRow holds the row that began on pendingLine.
	pendingRow  strings.Builder
	pendingLine int
}

// readTable reads a list of shapes from delimited text.
func (r *reader) readTable(text io.Reader) error {
	r.kind = List
	t := tableReader{reader: r, buffer: bufio.NewReader(nil)}
	err := eachLineAndEnd(text, t.readLine)
	r.notes = append(r.notes, t.missFile.notes()...)
	if t.commentedRows > 0 {
		r.notes = append(r.notes, fmt.Sprintf("skipped %d of its rows, the first on line %d: a line that starts with # or // is a comment, "+
			"so put such a name in quotes", t.commentedRows, t.firstCommentedRow))
	}
	r.torn = t.missFile.tornLines > 0
	if err != nil {
		return err
	}

	if t.pendingRow.Len() > 0 {
		return atLine(t.pendingLine, errors.New("a quote is never closed"))
	}
	if t.header == nil {
		return errUnknownFormat
	}
	if !t.hasOwnHeader {
		r.kind = Log // the options for lists do not apply
	}
	return nil
}

// readLine reads the table's next line, which may be a comment, a title, the header, a row or part of a row.
func (t *tableReader) readLine(lineNumber int, line string, hasEnd bool) error {
	t.lineNumber = lineNumber
	if t.pendingRow.Len() > 0 {
		return t.continueRow(line)
	}
	line = t.missFile.mend(lineNumber, line, hasEnd)

	if isBlankOrComment(line) {
		t.holdIfHeader(line)
		t.countIfRow(line)
		return nil
	}
	if err := t.adoptHeldHeader(line); err != nil {
		return err
	}
	if t.header == nil {
		return t.readTitleOrHeader(line)
	}

	cells, err := t.splitCells(line, t.delimiter)
	if errors.Is(err, csv.ErrQuote) && hasUnpairedQuote(line) {
		t.pendingLine = lineNumber
		t.pendingRow.WriteString(line)
		return nil
	}
	if err != nil {
		return err
	}
	return t.readRow(cells)
}

// numberedHeader matches the start of a comment that may be a header whose first column is #.
var numberedHeader = regexp.MustCompile(`^#[,;\t|]`)

// holdIfHeader keeps a comment that may be a header, because only the next row can tell.
func (t *tableReader) holdIfHeader(comment string) {
	if !numberedHeader.MatchString(comment) {
		return
	}
	delimiter := rune(comment[1])
	cells, _ := t.splitCells(comment, delimiter) // a comment need not follow CSV's rules for quotes
	if countCells(cells).columnNames >= len(requiredColumns) {
		t.heldHeader, t.heldDelimiter = cells, delimiter
	}
}

// adoptHeldHeader makes the held comment the header, if the line is a row with a cell for each of its columns.
func (t *tableReader) adoptHeldHeader(line string) error {
	names := t.heldHeader
	if names == nil {
		return nil
	}
	t.heldHeader = nil
	cells, _ := t.splitCells(line, t.heldDelimiter) // A line that cannot be split is not such a row.
	if len(cells) != len(names) || countCells(cells).numbers == 0 {
		return nil
	}
	t.delimiter = t.heldDelimiter
	err := t.readHeader(names)
	t.missFile.followHeader(t.header)
	return err
}

// countIfRow counts a comment that is also a whole row, as it is if the row's name starts with # or //.
func (t *tableReader) countIfRow(comment string) {
	if t.header == nil || t.dialect != nil {
		return
	}
	cells, _ := t.splitCells(comment, t.delimiter) // a comment need not follow CSV's rules for quotes
	cells, err := t.fitToHeader(cells)
	if err != nil {
		return
	}
	t.normalizeCells(cells)
	if _, err := t.header[:len(cells)].parseRow(cells, t.Defaults); err == nil {
		t.commentedRows++
		t.firstCommentedRow = cmp.Or(t.firstCommentedRow, t.lineNumber)
	}
}

// continueRow appends a line to the pending row, and reads that row if the line closes its quote.
func (t *tableReader) continueRow(line string) error {
	if t.pendingRow.Len()+len(line) > maxLine {
		return fmt.Errorf("the quote of line %d is still open: %w", t.pendingLine, errLongLine)
	}
	t.pendingRow.WriteString("\n" + line)
	if !hasUnpairedQuote(line) {
		return nil
	}

	cells, err := t.splitCells(t.pendingRow.String(), t.delimiter)
	if err != nil {
		return err
	}
	t.pendingRow.Reset()
	return t.readRow(cells)
}

func hasUnpairedQuote(line string) bool { return strings.Count(line, `"`)%2 == 1 }

// splitCells splits a row at a delimiter, with CSV's rules for quotes.
func (t *tableReader) splitCells(row string, delimiter rune) ([]string, error) {
	trimSpace := delimiter != '\t' // trimming tabs would drop empty cells
	if trimSpace {
		row = strings.TrimSpace(row)
	}

	t.buffer.Reset(strings.NewReader(row))
	parser := csv.NewReader(t.buffer)
	parser.Comma = delimiter
	parser.TrimLeadingSpace = trimSpace

	cells, err := parser.Read()
	if parseErr, ok := errors.AsType[*csv.ParseError](err); ok {
		return nil, parseErr.Err // drop the line number, which counts from this row and not from the file's start
	}
	return cells, err
}

// readTitleOrHeader reads a line as the header if some delimiter splits it into the names of columns.
// A line of numbers is an error, because the header is missing. Any other line is skipped as a title.
func (t *tableReader) readTitleOrHeader(line string) error {
	for _, delimiter := range delimiters {
		cells, _ := t.splitCells(line, delimiter) // a title need not follow CSV's rules for quotes
		counts := countCells(slices.DeleteFunc(slices.Clone(cells), t.isOwnColumn))

		if enoughToRuleOutTitle(counts.columnNames, counts.nonEmpty, delimiter) {
			t.delimiter = delimiter
			return t.readHeader(cells)
		}
		if counts.numbers >= len(requiredColumns) && enoughToRuleOutTitle(counts.numbers, counts.nonEmpty, delimiter) {
			return errors.New("the row has numbers, but no header above it names the columns m, n and k")
		}
	}

	t.titleLines++
	if t.titleLines > maxTitleLines {
		return errUnknownFormat
	}
	return nil
}

// isOwnColumn reports whether a cell names a column that only the user knows. Such a cell is no sign of a title.
func (t *tableReader) isOwnColumn(cell string) bool {
	return t.ignores(cell) && columnsByName[normalizeName(cell)] == nil
}

func (t *tableReader) readHeader(cells []string) (err error) {
	if t.dialect = findDialect(cells); t.dialect != nil {
		t.header = slices.Repeat(header{ignoredColumn}, len(cells))
		return nil
	}
	t.hasOwnHeader = true
	t.header, err = t.parseHeader(cells)
	return err
}

// enoughToRuleOutTitle reports whether a line belongs to the table, given how many of its non-empty cells look like
// a table's.
func enoughToRuleOutTitle(matching, nonEmpty int, delimiter rune) bool {
	isMajority := matching >= 2 && 2*matching > nonEmpty
	if delimiter == ' ' {
		return isMajority // spaces split any sentence, which may contain a few such words by chance
	}
	return isMajority || matching >= len(requiredColumns)
}

// cellCounts says how many of a row's cells are not empty, and how many of those are columns' names or numbers.
type cellCounts struct{ nonEmpty, columnNames, numbers int }

func countCells(cells []string) cellCounts {
	var counts cellCounts
	for _, cell := range cells {
		cell = strings.TrimSpace(cell)
		if cell == "" {
			continue
		}

		counts.nonEmpty++
		switch {
		case columnsByName[normalizeName(cell)] != nil:
			counts.columnNames++
		case formattedNumber.MatchString(cell):
			counts.numbers++
		}
	}
	return counts
}

// readRow reads a row below the first header, and adds its shape to the workload if it has one.
func (t *tableReader) readRow(cells []string) (err error) {
	if isEmptyOrRule(cells) {
		return nil
	}

	if counts := countCells(cells); counts.numbers == 0 {
		if counts.columnNames >= len(requiredColumns) { // the header of the next of several concatenated files
			err = t.readHeader(cells)
			t.missFile.followHeader(t.header)
			return err
		}
		if cells[0] != "" && isBlankOrComment(cells[0]) { // a comment that a spreadsheet has put in quotes
			return nil
		}
	}

	cells, err = t.fitToHeader(cells)
	if err != nil {
		return err
	}
	t.normalizeCells(cells)
	if t.dialect != nil {
		return t.skipped.countOrReturn(t.lineNumber, t.addDialectRow(t.dialect, cells))
	}
	return t.addRow(t.header[:len(cells)], cells)
}

// isEmptyOrRule reports whether a row is empty, or is a horizontal rule like the one under a Markdown header.
func isEmptyOrRule(cells []string) bool {
	return strings.Trim(strings.Join(cells, ""), " \t-:=") == ""
}

// fitToHeader drops the empty cells beyond the header's end, since delimiters at the end of a line mean nothing.
// A row that is still too long is an error. So is a row that stops before a named column, because it may have lost
// a cell anywhere.
func (t *tableReader) fitToHeader(cells []string) ([]string, error) {
	for len(cells) > len(t.header) && strings.TrimSpace(cells[len(cells)-1]) == "" {
		cells = cells[:len(cells)-1]
	}

	isNamed := func(c *column) bool { return c != nil }
	if len(cells) > len(t.header) || slices.ContainsFunc(t.header[len(cells):], isNamed) {
		noun := "cells"
		if len(cells) == 1 {
			noun = "cell"
		}
		return nil, fmt.Errorf("the row has %d %s, and the header has %d", len(cells), noun, len(t.header))
	}
	return cells, nil
}

// normalizeCells undoes, in place, the conventions of the programs that write tables.
func (t *tableReader) normalizeCells(cells []string) {
	for i, cell := range cells {
		c := t.header[i]
		switch {
		case c == nil && i == 0: // pandas and R write a row index in an unnamed first column
			cells[i] = ""
		case c != nil && (c.name == "name" || c.name == "group"):
			cells[i] = workload.Unescape(cell)
		case t.delimiter == ';': // locales that separate cells with semicolons use a decimal comma
			cells[i] = strings.ReplaceAll(cell, ",", ".")
		}
	}
}
