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

// In JSON Lines, each decision ends with one more field: the checksum of its line without that field.
const checksumField = `,"crc32c":"`

var byteOrderMark = []byte("\uFEFF")

func lineOf(text []byte) []byte {
	return fmt.Appendf(nil, `%s%s%08x"}`, text[:len(text)-1], checksumField, checksum("", text))
}

// isLines reports whether a file starts with a JSON object. A bbolt file starts with zeros.
func isLines(file io.ReaderAt) bool {
	start := make([]byte, 16)
	n, _ := file.ReadAt(start, 0) // reading it whole meets any error again
	return bytes.HasPrefix(bytes.TrimSpace(bytes.TrimPrefix(start[:n], byteOrderMark)), []byte("{"))
}

func readLines(file io.Reader) (*table, error) {
	lines := bufio.NewScanner(file)
	lines.Buffer(nil, maxRecordBytes+64)
	var head *header
	var records []record
	for number := 1; lines.Scan(); number++ {
		var err error
		switch line := bytes.TrimSpace(bytes.TrimPrefix(lines.Bytes(), byteOrderMark)); {
		case len(line) == 0:
		case head == nil:
			head, err = readHeader(line)
		default:
			records = append(records, record{})
			records[len(records)-1], err = readLine(line)
		}
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", number, err)
		}
	}
	if err := lines.Err(); errors.Is(err, bufio.ErrTooLong) {
		return nil, fmt.Errorf("%w: a line has over %d bytes", cache.ErrTooLarge, maxRecordBytes)
	} else if err != nil || head == nil {
		return nil, errors.Join(err, corrupt("it has no header"))
	}
	slices.SortFunc(records, func(a, b record) int { return strings.Compare(a.id, b.id) })
	for i := 1; i < len(records); i++ {
		if records[i].id == records[i-1].id {
			return nil, corrupt("it holds %q twice", records[i].id)
		}
	}
	return newTable(records), head.check(len(records))
}

func readHeader(line []byte) (*header, error) {
	var fields struct {
		Gemmtune struct{ Format, Count json.Number }
	}
	if err := json.Unmarshal(line, &fields); err != nil || fields.Gemmtune.Format == "" {
		return nil, fmt.Errorf("%w: it does not start with the header of one", cache.ErrForeign)
	}
	head := &header{fields.Gemmtune.Format.String(), fields.Gemmtune.Count.String()}
	return head, head.checkFormat()
}

func readLine(line []byte) (record, error) {
	end := max(bytes.LastIndex(line, []byte(checksumField)), 0)
	text := slices.Concat(line[:end], []byte("}"))
	if !bytes.Equal(lineOf(text), line) {
		return record{}, corrupt("it fails its checksum, as any edited or reformatted line does")
	}
	return pack(text)
}

// writeLines fills an empty file, and closes it.
func writeLines(file *os.File, t *table) error {
	out := bufio.NewWriter(file)
	size, _ := fmt.Fprintf(out, `{"gemmtune":{"format":%s,"count":%d}}`+"\n", format, len(t.records))
	for _, r := range t.records {
		_, text, err := r.decode()
		var compact bytes.Buffer
		if err == nil {
			err = json.Compact(&compact, text) // so that it is one line, whoever wrote it
		}
		if err != nil {
			return err
		}
		n, _ := fmt.Fprintf(out, "%s\n", lineOf(compact.Bytes())) // Flush returns any error
		if size += n; size > maxFileBytes {
			return errFileTooLarge
		}
	}
	return errors.Join(out.Flush(), file.Sync(), file.Close())
}
