package store

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/gemmtune/gemmtune/cache"
)

// checksumField starts the last field of each decision in a JSON Lines file. The field's value is the checksum of
// the line without that field.
const checksumField = `,"crc32c":"`

// maxLineBytes leaves room for the checksum field and the line ending after the largest decision.
const maxLineBytes = maxRecordBytes + 64

var byteOrderMark = []byte("\uFEFF")

// withChecksumField returns a copy of a JSON object, with the checksum field added before the closing brace.
func withChecksumField(text []byte) []byte {
	return fmt.Appendf(nil, `%s%s%08x"}`, text[:len(text)-1], checksumField, checksum("", text))
}

// trimLine removes the byte order mark and the surrounding white space that an editor may add.
func trimLine(line []byte) []byte { return bytes.TrimSpace(bytes.TrimPrefix(line, byteOrderMark)) }

// isJSONLines reports whether a file starts with a JSON object. A bbolt file starts with zeros.
func isJSONLines(file io.ReaderAt) bool {
	start := make([]byte, 16)
	n, _ := file.ReadAt(start, 0) // any error occurs again when the whole file is read
	return bytes.HasPrefix(trimLine(start[:n]), []byte("{"))
}

// readLines reads and verifies a JSON Lines database: a header line, and then one decision on each line.
func readLines(file io.Reader) (*table, error) { return scanLines(file, parseRecordLine) }

// scanLines reads a JSON Lines database, with a function that turns each decision's line into a record.
func scanLines(file io.Reader, recordOf func(line []byte, head header) (record, error)) (*table, error) {
	lines := bufio.NewScanner(file)
	lines.Buffer(nil, maxLineBytes)
	var head *header
	var records []record
	for number := 1; lines.Scan(); number++ {
		line := trimLine(lines.Bytes())
		if len(line) == 0 {
			continue
		}

		var err error
		if head == nil {
			head, err = parseHeaderLine(line)
		} else {
			var r record
			r, err = recordOf(line, *head)
			records = append(records, r)
		}
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", number, err)
		}
	}

	err := lines.Err()
	if errors.Is(err, bufio.ErrTooLong) {
		return nil, fmt.Errorf("%w: a line has over %d bytes", cache.ErrTooLarge, maxRecordBytes)
	}
	if err != nil {
		return nil, err // a failure to read says nothing about the contents
	}
	if head == nil {
		return nil, corruptf("it has no header")
	}

	slices.SortFunc(records, func(a, b record) int { return strings.Compare(a.id, b.id) })
	for i := 1; i < len(records); i++ {
		if records[i].id == records[i-1].id {
			return nil, corruptf("it holds %q twice", records[i].id)
		}
	}
	return newTable(records), head.check(len(records))
}

func parseHeaderLine(line []byte) (*header, error) {
	var fields struct {
		Gemmtune struct{ Format, Count json.Number }
	}
	if err := json.Unmarshal(line, &fields); err != nil || fields.Gemmtune.Format == "" {
		return nil, fmt.Errorf("%w: it does not start with a gemmtune header", cache.ErrForeign)
	}
	head := &header{format: fields.Gemmtune.Format.String(), count: fields.Gemmtune.Count.String()}
	return head, head.checkFormat()
}

// withoutChecksumField verifies a line's checksum field, and returns the remaining JSON.
func withoutChecksumField(line []byte) ([]byte, error) {
	end := max(bytes.LastIndex(line, []byte(checksumField)), 0) // a line without the field fails the test below
	text := slices.Concat(line[:end], []byte("}"))
	if !bytes.Equal(withChecksumField(text), line) {
		return nil, corruptf("it fails its checksum, as any edited or reformatted line does")
	}
	return text, nil
}

// parseRecordLine verifies a line, and returns its record.
func parseRecordLine(line []byte, head header) (record, error) {
	text, err := withoutChecksumField(line)
	if err != nil {
		return record{}, err
	}
	r, err := pack(text)
	if r.class == laterShape && head.format == format1 {
		return record{}, errShapeNeedsFormat2
	}
	return r, err
}

// writeLines writes t to an empty file as JSON Lines, and then syncs and closes the file.
func writeLines(file *os.File, t *table) error {
	out := bufio.NewWriter(file) // it remembers any write error, which Flush returns
	head := headerOf(t)
	size, _ := fmt.Fprintf(out, `{"gemmtune":{"format":%s,"count":%s}}`+"\n", head.format, head.count)
	for _, r := range t.records {
		_, text, err := r.decode()
		if err != nil {
			return err
		}
		// The stored JSON may contain newlines, depending on which program wrote it.
		var compact bytes.Buffer
		if err := json.Compact(&compact, text); err != nil {
			return err
		}

		n, _ := fmt.Fprintf(out, "%s\n", withChecksumField(compact.Bytes()))
		size += n
		if size > maxFileBytes {
			return errFileTooLarge
		}
	}
	return errors.Join(out.Flush(), file.Sync(), file.Close())
}
