package workload

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
)

// MissHeader is the first line of a miss file, which is what [Append] writes.
//
// A run of rows that need more [Columns] has their own header before it, and MissHeader comes again after the last.
// A process of the first release may share the file. It appends only to a file that starts with MissHeader, and its
// rows have only those columns, so the file must both start and end under that header.
var MissHeader = DenseColumns.MissHeader()

// TornMark ends a line of a miss file that a failed write left unfinished. Without it, a row that was cut inside
// its count would look whole. On a line of its own it is a comment.
const TornMark = "#torn"

// Append adds the items' shapes and counts to the miss file at path, and creates the file if it does not exist.
// It refuses a file that has other contents. Several processes can share the file.
//
// If the write fails partway, Append sets the Count of each item whose row it finished to zero. The items then hold
// what is left to write, so a retry counts nothing twice.
func Append(path string, items []Item) (err error) {
	if len(items) == 0 {
		return nil
	}

	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file", path)
	}
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o666)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()

	// The lock keeps another process from tearing a row between the look at the file's end and the write.
	defer lock(file)()
	lead, err := leadIn(file)
	if err != nil {
		return err
	}
	return writeRows(file, lead, items)
}

// leadIn returns what must be written to a miss file before a new row: the part of the header that the file lacks,
// or the end of a torn line, or nothing.
func leadIn(file *os.File) (string, error) {
	info, err := file.Stat()
	if err != nil {
		return "", err
	}
	size := info.Size()
	start, err := readAt(file, 0, min(size, 2*int64(len(MissHeader))))
	if err != nil {
		return "", err
	}
	if rest, unfinished := strings.CutPrefix(MissHeader, start); unfinished {
		return rest, nil
	}
	if !StartsMissFile(start) {
		return "", fmt.Errorf("%s holds something other than recorded shapes", file.Name())
	}

	last, err := readAt(file, size-1, 1)
	if err != nil || last == "\n" {
		return "", err
	}
	return TornMark + "\n", nil
}

func readAt(file *os.File, offset, length int64) (string, error) {
	text, err := io.ReadAll(io.NewSectionReader(file, offset, length))
	return string(text), err
}

// StartsMissFile reports whether text starts with [MissHeader]. A torn header may come before the whole one, if two
// processes both found the file empty.
func StartsMissFile(text string) bool {
	torn, _, found := strings.Cut(text, MissHeader)
	return found && strings.HasPrefix(MissHeader, torn)
}

// MissRow returns an item's row in a miss file, which has the smallest set of [Columns] that describes its shape.
func MissRow(it Item) string { return strings.Join(columnsFor(it).cells(it), ",") }

// writeRows writes lead and the items' rows. It makes a single write, so that rows stay whole even where files cannot
// be locked. After a failure, it changes the items as [Append] describes.
func writeRows(w io.Writer, lead string, items []Item) error {
	text := []byte(lead)
	rowEnds := make([]int, len(items))
	columns := DenseColumns
	useColumns := func(next Columns) {
		if next != columns {
			columns = next
			text = append(text, columns.MissHeader()...)
		}
	}
	for i, it := range items {
		useColumns(columnsFor(it))
		text = fmt.Appendln(text, MissRow(it))
		rowEnds[i] = len(text)
	}
	useColumns(DenseColumns)

	written, err := w.Write(text)
	for i, end := range rowEnds {
		if err != nil && end <= written {
			items[i].Count = 0
		}
	}
	return err
}
