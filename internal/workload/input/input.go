// Package input reads the workloads that people have: lists of shapes, models' configurations and programs' logs.
package input

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"

	"github.com/gemmtune/gemmtune/internal/workload"
	"github.com/gemmtune/gemmtune/internal/workload/model"
)

// Kind is what an input turned out to be.
type Kind int

// The kinds of input.
const (
	List    Kind = iota + 1 // shapes as CSV, TSV, JSON or JSON Lines
	Model                   // a Hugging Face config.json
	Capture                 // a cuBLASLt log or a TunableOp file
)

// Options say what a file does not.
type Options struct {
	// ColumnMajor says that a list gives the arguments of BLAS calls.
	ColumnMajor bool
	// Use says how a model is run.
	Use model.Use
}

// Result is what one input holds.
type Result struct {
	Kind  Kind
	Items []workload.Item // each shape once
	Notes []string        // what was left out, and why
}

// reader gathers a result.
type reader struct {
	Options
	kind  Kind
	set   workload.Set
	notes []string
	skips []skip
}

// skip counts the GEMMs that were left out for one reason.
type skip struct {
	reason           unrunnable
	count, firstLine int
}

// Read tells an input's format from its content, and reads it. An error names the line or the key at fault.
// The notes are valid even then, since they may be why there are no shapes.
func Read(input io.Reader, o Options) (Result, error) {
	r := reader{Options: o}
	err := r.read(input)
	for _, s := range r.skips {
		r.notes = append(r.notes, fmt.Sprintf("skipped %d of its GEMMs, from line %d: %v", s.count, s.firstLine, s.reason))
	}
	if err == nil && len(r.set.Items()) == 0 {
		err = errors.New("it has no shapes that can be run")
	}
	if err != nil {
		return Result{Notes: r.notes}, err
	}
	return Result{r.kind, r.set.Items(), r.notes}, nil
}

// jsonStart is more than a bracket, with which a title or a program's output may also start.
var jsonStart = regexp.MustCompile(`^(\{|\[\s*($|[][{"'])|\[[\d\s,]+\]\s*$)`)

func (r *reader) read(input io.Reader) error {
	text, err := decode(input)
	if err != nil {
		return err
	}
	head, err := io.ReadAll(io.LimitReader(text, maxHead+1))
	if err != nil {
		return err
	}
	all := io.MultiReader(bytes.NewReader(head), text)
	switch first := findLine(head, func(string) bool { return true }); {
	case first == "":
		return errors.New("it is empty: a list of shapes starts with a header such as m,n,k")
	case bytes.HasPrefix(head, []byte(workload.Header)): // whatever its names look like
		return r.table(all)
	case findLine(head, logMark.MatchString) != "":
		return r.cublasLt(all)
	case bytes.IndexByte(head, 0) >= 0:
		return errors.New("it is not text: unpack an archive, or save a spreadsheet as CSV")
	case jsonStart.MatchString(first):
		return r.json(head)
	case findLine(head, tunableOpMark.MatchString) != "":
		return r.tunableOp(all)
	}
	return r.table(all)
}

// unrunnable is why a program's GEMM is skipped. There are few, so that counting them takes no memory.
type unrunnable string

func (u unrunnable) Error() string { return string(u) }

const (
	errFP64       unrunnable = "FP64 is not supported"
	errFP8        unrunnable = "FP8 and narrower types are not supported"
	errComplex    unrunnable = "complex types are not supported"
	errInteger    unrunnable = "integer types are not supported"
	errOtherTypes unrunnable = "that mixture of types is not supported"
)

// skipped counts an error that is only a reason to skip a GEMM, and returns any other.
func (r *reader) skipped(line int, err error) error {
	reason, ok := errors.AsType[unrunnable](err)
	if !ok {
		return err
	}
	for i := range r.skips {
		if r.skips[i].reason == reason {
			r.skips[i].count++
			return nil
		}
	}
	r.skips = append(r.skips, skip{reason, 1, line})
	return nil
}
