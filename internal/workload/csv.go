package workload

import (
	"encoding/csv"
	"io"
	"regexp"
	"strings"
)

// WriteCSV writes items as CSV with every column that applies filled in, so that reading the result gives the same
// items.
func WriteCSV(w io.Writer, items []Item) error {
	columns := columnsFor(items...)
	rows := [][]string{strings.Split(strings.TrimSpace(columns.Header()), ",")}
	for _, it := range items {
		rows = append(rows, append([]string{escape(it.Name), escape(it.Group)}, columns.cells(it)...))
	}
	return csv.NewWriter(w).WriteAll(rows)
}

// specialStart matches the start of text that must be escaped. A spreadsheet would run such text as a formula, or
// the reader would take it for a comment or for text that is already escaped.
const specialStart = `[ "]*[-=+@#/'＝＋－＠]`

// In many locales a spreadsheet starts a new cell at each semicolon, so these patterns also match after one.
var (
	needsEscape = regexp.MustCompile(`(^|;)(` + specialStart + `)`)
	hasEscape   = regexp.MustCompile(`(^|;)'(` + specialStart + `)`)
)

// escape puts an apostrophe before each special start in a name or group, so that a spreadsheet treats it as text.
func escape(text string) string { return needsEscape.ReplaceAllString(text, "$1'$2") }

// Unescape returns the original name or group, given the cell that [WriteCSV] wrote for it.
func Unescape(cell string) string { return hasEscape.ReplaceAllString(cell, "$1$2") }
