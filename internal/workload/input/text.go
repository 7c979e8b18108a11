package input

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"iter"
	"regexp"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
	"golang.org/x/text/transform"
)

const (
	// maxLine bounds the memory that a streamed input takes.
	maxLine = 1 << 20
	// maxHead is how much of an input is searched for its format, and the most JSON that is read.
	maxHead = 16 << 20
	// readSize is how many bytes are read from an input at a time.
	readSize = 64 << 10
)

var errLongLine = fmt.Errorf("it is over the limit of %d MiB for a line", maxLine>>20)

const byteOrderMark = "\ufeff"

// decode returns the input as UTF-8, without a byte order mark. PowerShell and Excel write UTF-16.
// The bytes of any other encoding pass through unchanged, so that a name in Windows-1252 can be decoded later.
func decode(input io.Reader) (io.Reader, error) {
	buffered := bufio.NewReaderSize(input, readSize)
	start, err := buffered.Peek(4)
	if errors.Is(err, io.EOF) {
		return bytes.NewReader(start), nil // reading a terminal again would wait for a second end of input
	}
	if err != nil {
		return nil, err
	}

	// BOMOverride knows only the marks of UTF-8 and UTF-16. Without these cases, UTF-32 and unmarked UTF-16 would
	// keep their zero bytes, and be refused as binary files.
	decoder := unicode.BOMOverride(transform.Nop)
	switch {
	case string(start) == "\xff\xfe\x00\x00", string(start) == "\x00\x00\xfe\xff":
		decoder = utf32.UTF32(utf32.LittleEndian, utf32.UseBOM).NewDecoder() // the mark sets the byte order
	case start[1] == 0 && start[3] == 0: // two ASCII characters in UTF-16LE
		decoder = unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM).NewDecoder()
	case start[0] == 0 && start[2] == 0: // two ASCII characters in UTF-16BE
		decoder = unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM).NewDecoder()
	}
	return transform.NewReader(buffered, decoder), nil
}

// eachLine calls a function on each line until it fails, and adds the line's number to the error.
func eachLine(text io.Reader, read func(number int, line string) error) error {
	scanner := bufio.NewScanner(text)
	scanner.Buffer(make([]byte, readSize), maxLine+len("\r\n"))
	scanner.Split(splitLine)
	number := 1
	for ; scanner.Scan(); number++ {
		// Files that were joined keep their marks.
		if err := read(number, strings.TrimPrefix(scanner.Text(), byteOrderMark)); err != nil {
			return atLine(number, err)
		}
	}
	if errors.Is(scanner.Err(), bufio.ErrTooLong) {
		return atLine(number, errLongLine)
	}
	return scanner.Err()
}

func atLine(number int, err error) error { return fmt.Errorf("line %d: %w", number, err) }

// splitLine ends a line at LF, at CRLF, or at the lone CR of a Macintosh CSV or a progress bar.
func splitLine(data []byte, atEOF bool) (advance int, line []byte, err error) {
	switch end := bytes.IndexAny(data, "\r\n"); {
	case end < 0:
		return bufio.ScanLines(data, atEOF)
	case bytes.HasPrefix(data[end:], []byte("\r\n")):
		return end + 2, data[:end], nil
	case data[end] == '\n' || end+1 < len(data) || atEOF:
		return end + 1, data[:end], nil
	}
	return 0, nil, nil // an LF may follow
}

// failedFormula is what a spreadsheet saves for a cell that it could not work out.
var failedFormula = regexp.MustCompile(`^#(N/A|DIV/0!|REF!|VALUE!|NUM!|NAME\?)`)

// silent reports whether a line is blank or a comment.
func silent(line string) bool {
	line = strings.TrimSpace(line)
	return line == "" || line[0] == '#' && !failedFormula.MatchString(line) || strings.HasPrefix(line, "//")
}

// lines yields the lines of some text that are not empty.
func lines(text []byte) iter.Seq[[]byte] {
	return bytes.FieldsFuncSeq(text, func(c rune) bool { return c == '\n' || c == '\r' })
}

// findLine returns the first line that is not silent and passes a test, or "".
func findLine(text []byte, test func(line string) bool) string {
	for line := range lines(text) {
		if line := string(line); !silent(line) && test(line) {
			return strings.TrimSpace(line)
		}
	}
	return ""
}
