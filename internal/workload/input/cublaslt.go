package input

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"regexp"
	"strconv"
	"strings"

	"github.com/gemmtune/gemmtune/internal/blas"
	"github.com/gemmtune/gemmtune/internal/workload"
)

// cublasLtLine matches every line that cuBLASLt logs, at any log level.
var cublasLtLine = regexp.MustCompile(`\[cublasLt\]\[\d+\]\[\w+\]`)

// tracePrefix starts the trace of a call. The rest of the function's name follows it, and may include letters for
// the types, as in cublasLtTSTMatmul.
const tracePrefix = "[Trace][cublasLt"

// readCublasLtLog adds the GEMM of each matmul that a log traces. The log may be mixed with its program's output.
func (r *reader) readCublasLtLog(text io.Reader) error {
	r.kind = Log
	matmuls := 0
	err := eachLine(text, func(lineNumber int, line string) error {
		// When several processes write to one log, a line may hold several traces.
		for _, trace := range strings.Split(line, tracePrefix)[1:] {
			function, _, _ := strings.Cut(trace, "]")
			if !strings.HasSuffix(function, "Matmul") {
				continue
			}

			matmuls++
			if err := r.skipped.countOrReturn(lineNumber, r.addTrace(trace)); err != nil {
				return err
			}
		}
		return nil
	})

	if r.fastAccumulations > 0 {
		r.notes = append(r.notes, fmt.Sprintf("%d of its GEMMs asked for fast accumulation, which gemmtune does not use: "+
			"they are read as ordinary FP8 shapes", r.fastAccumulations))
	}
	if err == nil && matmuls == 0 {
		return errors.New("the cuBLASLt log traces no matmul: record it with CUBLASLT_LOG_LEVEL=2")
	}
	return err
}

// addTrace adds the GEMM of one traced matmul, or returns a skipReason if that GEMM cannot be run.
func (r *reader) addTrace(trace string) error {
	compute := findDescriptor(trace, "computeDesc=[")
	call, err := parseMatmul(trace, compute)
	if err != nil {
		return err
	}
	shape, err := call.Shape()
	if errors.Is(err, blas.ErrSizes) {
		return errDamaged // cuBLASLt traces only the calls that it has accepted
	}
	if err != nil {
		return err
	}

	if shape.Type.HasScales() {
		if err := compute.checkOtherScales(); err != nil {
			return err
		}
		if compute.field("fastAccumulationFlag") != "" {
			r.fastAccumulations++
		}
	}
	return r.set.Add(workload.Item{Shape: shape, Count: 1})
}

// parseMatmul parses a trace, given its compute descriptor. Its errors are all skipReasons.
func parseMatmul(trace string, compute descriptor) (blas.Matmul, error) {
	if compute == "" {
		return blas.Matmul{}, errDamaged
	}
	a, errA := parseMatrix(findDescriptor(trace, "Adesc=["))
	b, errB := parseMatrix(findDescriptor(trace, "Bdesc=["))
	d, errD := parseMatrix(findDescriptor(trace, "Ddesc=["))
	biasType, err := strconv.Atoi(cmp.Or(compute.field("biasDataType"), strconv.Itoa(blas.DefaultBiasType)))
	if err != nil {
		biasType = math.MaxInt // no type has this number
	}

	return blas.Matmul{
		A: a.Matrix, B: b.Matrix, D: d.Matrix, Batch: d.batch,
		TransA:     compute.transposes("transa"),
		TransB:     compute.transposes("transb"),
		AllowsTF32: strings.HasPrefix(compute.field("computeType"), "COMPUTE_32F_FAST_"),
		Epilogue:   compute.field("epilogue"),
		ScaleModeA: compute.field("aScaleMode"),
		ScaleModeB: compute.field("bScaleMode"),
		BiasType:   biasType,
	}, cmp.Or(errA, errB, errD)
}

// descriptor is the text of a descriptor in a trace, such as "type=R_16F rows=8 cols=4 ld=8".
// cuBLASLt leaves out the fields that have their default values.
type descriptor string

// findDescriptor returns the text between opening and the next "]", or "" if the descriptor is absent or cut short.
func findDescriptor(trace, opening string) descriptor {
	_, rest, _ := strings.Cut(trace, opening)
	fields, _, closed := strings.Cut(rest, "]")
	if !closed || strings.Contains(fields, "[") {
		return ""
	}
	return descriptor(fields)
}

// field returns the value of the named field, or "" if the descriptor leaves it out.
func (d descriptor) field(name string) string {
	for field := range strings.SplitSeq(string(d), " ") {
		if key, value, _ := strings.Cut(field, "="); key == name {
			return value
		}
	}
	return ""
}

// transposes reports whether a compute descriptor's field transa or transb asks for a transpose.
func (d descriptor) transposes(field string) bool {
	op := d.field(field)
	return op != "" && op != "OP_N"
}

// checkOtherScales returns a skipReason if an FP8 call's compute descriptor has scales besides those of A and B.
func (d descriptor) checkOtherScales() error {
	for _, field := range []string{"cScalePointer", "dScalePointer", "dOutScalePointer", "amaxDPointer"} {
		if d.field(field) != "" {
			return errOutputScale
		}
	}
	if strings.Contains(d.field("pointerMode"), "VECTOR") { // alpha is a vector of further scales
		return blas.ErrScaling
	}
	return nil
}

// matrix is what the descriptor of a layout holds.
type matrix struct {
	blas.Matrix
	batch int
}

// parseMatrix parses the descriptor of a matrix's layout. Its errors are all skipReasons.
func parseMatrix(d descriptor) (matrix, error) {
	m := matrix{batch: 1}
	for field := range strings.SplitSeq(string(d), " ") {
		key, value, _ := strings.Cut(field, "=")
		if err := m.set(key, value); err != nil {
			return m, err
		}
	}

	if m.Type == 0 {
		return m, errDamaged
	}
	return m, nil
}

// set stores one field of a descriptor in the matrix.
func (m *matrix) set(key, value string) (err error) {
	switch key {
	case "type":
		m.Type, err = blas.ParseType(value)
	case "rows":
		m.Rows, err = parseTracedSize(value)
	case "cols":
		m.Cols, err = parseTracedSize(value)
	case "ld":
		m.LD, err = parseTracedSize(value)
	case "batchCount":
		m.batch, err = parseTracedSize(value)
	case "stridedBatchOffset":
		m.Stride, err = parseTracedSize(value)
	case "order":
		if value != "ORDER_ROW" && value != "ORDER_COL" {
			return blas.ErrLayout
		}
		m.RowMajor = value == "ORDER_ROW"
	default:
		if strings.HasSuffix(value, "POINTER_ARRAY") { // a batch that is not strided
			return blas.ErrLayout
		}
	}
	return err
}

// parseTracedSize parses a size or a stride from a descriptor. Negative values are not supported.
func parseTracedSize(text string) (int, error) {
	n, err := strconv.Atoi(text)
	if err != nil {
		return 0, errDamaged
	}
	if n < 0 {
		return 0, blas.ErrLayout
	}
	return n, nil
}
