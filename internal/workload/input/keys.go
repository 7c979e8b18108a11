package input

import (
	"io"
	"regexp"
	"strings"

	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/workload"
)

// shapeKeyLine matches a line that starts as a shape's key does, such as 16x4096x4096:bf16:nt.
var shapeKeyLine = regexp.MustCompile(`^\s*\d+[xX]\d+[xX]\d+(:|\s*$)`)

// isListOfKeys reports whether a text starts with a shape's key, which is not just the title of a table.
func isListOfKeys(text []byte) bool {
	return shapeKeyLine.MatchString(firstLine(text)) && !anyLineMatches(text, columnK)
}

// columnK matches the one name that every header has, and that no key has.
var columnK = regexp.MustCompile(`(?i)\bk\b`)

// readKeys reads a shape's key from each line. A key has its own defaults, so the options for lists do not apply.
func (r *reader) readKeys(text io.Reader) error {
	r.kind = Keys
	return eachLine(text, func(_ int, line string) error {
		if isBlankOrComment(line) {
			return nil
		}
		shape, err := gemm.Parse(strings.TrimSpace(line))
		if err != nil {
			return err
		}
		return r.set.Add(workload.Item{Shape: shape, Count: 1})
	})
}
