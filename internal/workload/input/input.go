// Package input reads a workload from a user's file: a list of shapes, a model's configuration or a program's log.
package input

import (
	"bytes"
	"errors"
	"io"
	"regexp"
	"slices"

	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/workload"
	"github.com/gemmtune/gemmtune/internal/workload/model"
)

// Kind is the kind of input that [Read] detected.
type Kind int

// The kinds of input.
const (
	List  Kind = iota + 1 // shapes as CSV, TSV, JSON or JSON Lines
	Model                 // a Hugging Face config.json, or a checkpoint
	Log                   // a log of cuBLASLt or cuBLAS, a TunableOp file, or the table of another tool
	Keys                  // a shape's key on each line
)

// Options hold what [Read] needs to know and cannot learn from the input.
type Options struct {
	// ColumnMajor says that a list holds the arguments of column-major BLAS calls, and not row-major shapes.
	ColumnMajor bool
	// IgnoredColumns are the names of a list's columns that are passed over.
	IgnoredColumns []string
	// Defaults has the type and the transposes of a list that has no columns for them. Without a type, they are BF16.
	Defaults gemm.Shape
	// Model says how a model is run, if the input is a model's configuration.
	Model model.Options
}

// Result is the workload that [Read] found in one input.
type Result struct {
	Kind  Kind
	Items []workload.Item // one item for each distinct shape
	Notes []string        // messages for the user that say what was left out, and why
	Lacks Lacks
	// Recorded says that the input holds what a program ran: it is a log, or it has the header of a miss file.
	Recorded bool
}

// Lacks says what some header of a list has no column for, so that its rows took the defaults.
type Lacks struct{ Type, Layout bool }

// Or returns what either lacks.
func (l Lacks) Or(other Lacks) Lacks { return Lacks{l.Type || other.Type, l.Layout || other.Layout} }

// reader accumulates the result of one call of [Read]. It has a method for each format.
type reader struct {
	Options
	kind              Kind
	set               workload.Set
	notes             []string
	skipped           skipCounts
	notedNumericLabel bool // whether the notes already say that the column group is not groups
	fastAccumulations int  // the GEMMs of a log that asked for FP8's fast accumulation
	lacks             Lacks
	listedByDialect   map[gemm.Shape]bool
	isMissFile        bool
	torn              bool // whether the input is a miss file that a failed write has damaged, and so may have no shapes
}

// Read detects an input's format from its content, and returns its shapes. An error names the line or the key at
// fault. The result's Notes are valid even with an error, because they may explain why there are no shapes.
// An input with no shapes is an error, unless it is a miss file that a failed write left without any.
func Read(input io.Reader, options Options) (Result, error) {
	r := reader{Options: options, listedByDialect: map[gemm.Shape]bool{}}
	err := r.read(input)
	if err == nil && len(r.set.Items()) == 0 && !r.torn {
		err = errors.New("the input has no shapes that can be run")
	}

	notes := slices.Concat(r.notes, r.skipped.notes())
	if err != nil {
		return Result{Notes: notes}, err
	}
	recorded := r.kind == Log || r.isMissFile
	return Result{Kind: r.kind, Items: r.set.Items(), Notes: notes, Lacks: r.lacks, Recorded: recorded}, nil
}

// jsonStart matches the first line of JSON. An opening square bracket is not enough, because a title or a program's
// output may also start with one.
var jsonStart = regexp.MustCompile(`^(\{|\[\s*($|[][{"'])|\[[\d\s,]+\]\s*$)`)

// read detects the format from the input's first maxHead bytes, and calls the method that reads that format.
func (r *reader) read(input io.Reader) error {
	decoded, err := decode(input)
	if err != nil {
		return err
	}
	head, err := io.ReadAll(io.LimitReader(decoded, maxHead+1)) // the extra byte shows whether JSON is over the limit
	if err != nil {
		return err
	}
	text := io.MultiReader(bytes.NewReader(head), decoded)

	first := firstLine(head)
	r.isMissFile = isOnlyMissHeaders(head) || workload.StartsMissFile(first+"\n")
	switch {
	case first == "":
		return errors.New("the input is empty: a list of shapes starts with a header such as m,n,k")
	case isOnlyMissHeaders(head):
		r.noteTornHeader()
		return nil
	case startsWithWrittenHeader(head):
		// This is the output of WriteCSV, even if an item's name looks like a line of another format.
		return r.readTable(text)
	case anyLineMatches(head, cublasLtLine):
		return r.readCublasLtLog(text)
	case anyLineMatches(head, cublasCallLine):
		return r.readCublasLog(text)
	case bytes.IndexByte(head, 0) >= 0:
		return errors.New("the input is not text: unpack an archive, or save a spreadsheet as CSV")
	case jsonStart.MatchString(first):
		return r.readJSON(head)
	case anyLineMatches(head, tunableOpLine):
		return r.readTunableOp(text)
	case isListOfKeys(head):
		return r.readKeys(text)
	}
	return r.readTable(text)
}

// startsWithWrittenHeader reports whether text starts with one of the headers of [workload.WriteCSV].
func startsWithWrittenHeader(text []byte) bool {
	for columns := range workload.AllColumns + 1 {
		if bytes.HasPrefix(text, []byte(columns.Header())) {
			return true
		}
	}
	return false
}
