package input

import (
	"bytes"
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/workload"
)

// This file recovers the whole rows of a miss file in which a write was torn, as by a full disk. A torn write leaves
// the start of a row or of the header, which is followed by one of these:
//
//   - the end of the file;
//   - [workload.TornMark], which the next writer added;
//   - the next writer's first line, if that writer was an earlier release or could not lock the file.
//
// A write that is torn among FP8 or grouped rows also lacks the header that should follow them. So a later writer's
// dense rows may lie under a longer header, without its last cells.
//
// Any other line is left to the strict rules of a list, because a person may have edited the file.

// missHeader is one of the headers of a miss file.
type missHeader struct {
	line    string // without its line ending
	columns header
}

// missHeaders has the header of each set of [workload.Columns].
var missHeaders = func() (all [workload.AllColumns + 1]missHeader) {
	for set := range workload.AllColumns + 1 {
		all[set].line = strings.TrimSpace(set.MissHeader())
		all[set].columns, _ = new(reader).parseHeader(set.Names()) // every column that is written can be read
	}
	return all
}()

var (
	denseHeader = missHeaders[workload.DenseColumns]

	// tornText matches the characters that writers put in a miss file. It captures the text before the first row or
	// mark, which can only be a part of a header.
	tornText = regexp.MustCompile(`^([a-z_,]*)(?:[0-9#][0-9a-z_,#]*)?$`)
)

// isOnlyMissHeaders reports whether text is some start of the headers that come before a miss file's first row.
func isOnlyMissHeaders(text []byte) bool {
	return slices.ContainsFunc(missHeaders[:], func(second missHeader) bool {
		return bytes.HasPrefix([]byte(workload.MissHeader+second.line+"\n"), text)
	})
}

// noteTornHeader records that the input holds nothing but a miss file's headers, or the start of them.
func (r *reader) noteTornHeader() {
	r.kind = List
	r.torn = true
	r.notes = append(r.notes, "it ends before its first row, as a miss file does after a failed write: some misses may be lost")
}

// missFileMender removes what torn writes left in the lines of a miss file, and keeps track of the damage.
type missFileMender struct {
	active        bool             // whether the table's current header is that of a miss file
	columns       workload.Columns // which of those headers it is
	tornLines     int
	firstTornLine int
	unendedLine   int // the number of a last row that has no line ending, or 0
}

// followHeader records that a header has replaced the table's first.
func (m *missFileMender) followHeader(h header) {
	set := slices.IndexFunc(missHeaders[:], func(known missHeader) bool { return slices.Equal(h, known.columns) })
	m.active = m.active && set >= 0
	m.columns = max(workload.Columns(set), workload.DenseColumns)
}

// mend returns a table's line without anything torn. hasEnd says whether the line had a line ending.
func (m *missFileMender) mend(lineNumber int, line string, hasEnd bool) string {
	m.active = m.active || workload.StartsMissFile(line+"\n")
	if !m.active || line == denseHeader.line || isBlankOrComment(line) {
		return line
	}

	whole, torn := m.splitTorn(line, hasEnd)
	if torn {
		m.tornLines++
		m.firstTornLine = cmp.Or(m.firstTornLine, lineNumber)
	}
	endsWithCount := strings.Count(whole, ",") < len(denseHeader.columns)
	if !hasEnd && whole != "" && endsWithCount {
		m.unendedLine = lineNumber
	}
	if lacking := len(missHeaders[m.columns].columns) - len(denseHeader.columns); lacking > 0 && endsWithCount {
		if _, isWritten := parseWrittenRow(whole); isWritten {
			return whole + strings.Repeat(",", lacking)
		}
	}
	return whole
}

// notes returns the messages for the user about the damage.
func (m *missFileMender) notes() (notes []string) {
	if m.tornLines > 0 {
		notes = append(notes, fmt.Sprintf("skipped what a failed write left on %d of its lines, the first being line %d: "+
			"some misses may be lost", m.tornLines, m.firstTornLine))
	}
	if m.unendedLine > 0 {
		notes = append(notes, fmt.Sprintf("line %d has no line ending, so its count may be cut short", m.unendedLine))
	}
	return notes
}

// splitTorn returns the whole row or header that a line ends with, or "" if there is none. It also reports whether
// anything was dropped. It returns a line that torn writes cannot explain as it is.
func (m *missFileMender) splitTorn(line string, hasEnd bool) (whole string, torn bool) {
	for _, header := range missHeaders {
		if lead, isHeader := strings.CutSuffix(line, header.line); isHeader && couldBeTorn(lead) {
			return header.line, lead != ""
		}
	}
	if !couldBeTorn(line) {
		return line, false
	}

	// A grouped row that is cut short can be exactly the row of a dense shape, or of one with fewer groups.
	if !hasEnd && m.columns >= workload.GroupedColumns {
		return "", true
	}
	if _, isWritten := parseWrittenRow(line); isWritten {
		return line, false
	}
	if row, found := rowAtEnd(line); found {
		return row, true
	}
	isRestOfHeader := strings.HasSuffix(denseHeader.line, line) // two writers finished the same torn header
	if strings.HasSuffix(line, workload.TornMark) || isRestOfHeader {
		return "", true
	}
	if !hasEnd && !m.hasWholeShape(line) {
		return "", true
	}
	return line, false
}

// hasWholeShape reports whether a last line, which may be cut short, still has every cell that gives its shape.
// An FP8 row that is cut before its scales would otherwise be read with the default ones.
func (m *missFileMender) hasWholeShape(line string) bool {
	_, isRow := parseMissRow(line)
	if m.columns > workload.DenseColumns {
		return isRow && strings.Count(line, ",") >= len(denseHeader.columns) && !strings.HasSuffix(line, ",")
	}
	return isRow
}

// couldBeTorn reports whether text could be made of the pieces that torn writes leave.
func couldBeTorn(text string) bool {
	match := tornText.FindStringSubmatch(text)
	return match != nil && strings.Contains(missHeaders[workload.AllColumns].line, match[1])
}

// parseMissRow parses a row that has the columns of any header of a miss file, without quotes.
func parseMissRow(row string) (workload.Item, bool) {
	cells := strings.Split(row, ",")
	for _, header := range missHeaders {
		if len(cells) == len(header.columns) {
			item, err := header.columns.parseRow(cells, gemm.Shape{})
			return item, err == nil
		}
	}
	return workload.Item{}, false
}

// parseWrittenRow returns a row's shape, and reports whether the row, apart from its count, is exactly what a writer would
// put in a miss file.
//
// Such a row has every stride filled in, and those depend on M. So if the digits of a torn row have joined its M, it
// fails this test, unless it is a batch whose strides would suit both values of M.
func parseWrittenRow(row string) (_ gemm.Shape, isWritten bool) {
	item, isRow := parseMissRow(row)
	return item.Shape, isRow && item.Shape.Validate() == nil && withoutCount(workload.MissRow(item)) == withoutCount(row)
}

// withoutCount returns a row without its count, which is the last of the columns that every row has.
func withoutCount(row string) string {
	return strings.Join(slices.Delete(strings.Split(row, ","), len(denseHeader.columns)-1, len(denseHeader.columns)), ",")
}

// rowAtEnd returns the written row that follows torn text on a line, and reports whether there is one.
// That is always a dense row, because a write puts a header before any other.
//
// Commas mark all of that row's cells but its M, which has joined the last digits of the torn text. So each ending of
// that cell is tried as M. The right one is the one that C's stride confirms, or else the only one that the strides
// allow. If they allow several, the row is "", because a guess could give a shape that the program never ran.
func rowAtEnd(line string) (row string, found bool) {
	const maxDigits = 20
	cells := strings.Split(line, ",")
	first := len(cells) - len(denseHeader.columns)
	if first < 0 {
		return "", false
	}

	var allowed []string
	m, rest := cells[first], strings.Join(cells[first+1:], ",")
	for digits := min(len(m), maxDigits); digits > 0; digits-- {
		row := m[len(m)-digits:] + "," + rest
		shape, isWritten := parseWrittenRow(row)
		if !isWritten {
			continue
		}
		if shape.StrideC == shape.M*shape.LDC {
			return row, true
		}
		allowed = append(allowed, row)
	}
	if len(allowed) == 1 {
		return allowed[0], true
	}
	return "", len(allowed) > 1
}
