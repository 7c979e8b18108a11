package input

import (
	"cmp"
	"errors"
	"io"
	"regexp"
	"strconv"
	"strings"

	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/workload"
)

// logMark is in each line that cuBLASLt logs, at any level.
var logMark = regexp.MustCompile(`\[cublasLt\]\[\d+\]\[\w+\]`)

// traceMark is followed by the rest of a function's name, which may hold its types: cublasLtTSTMatmul.
const traceMark = "[Trace][cublasLt"

const (
	errDamaged  unrunnable = "the line is cut short or garbled"
	errLayout   unrunnable = "only row-major and column-major matrices in strided batches are supported"
	errEpilogue unrunnable = "the only epilogues supported are a bias for each column, ReLU and GELU"
)

// cublasLt reads a log, which may be mixed with its program's output.
func (r *reader) cublasLt(text io.Reader) error {
	r.kind = Capture
	traces := 0
	err := eachLine(text, func(number int, line string) error {
		// Processes that share a log may also share a line.
		for _, entry := range strings.Split(line, traceMark)[1:] {
			if function, _, _ := strings.Cut(entry, "]"); !strings.HasSuffix(function, "Matmul") {
				continue
			}
			traces++
			shape, err := tracedShape(entry)
			if err == nil {
				err = r.set.Add(workload.Item{Shape: shape, Count: 1})
			}
			if errors.Is(err, gemm.ErrInvalidShape) {
				err = errLayout
			}
			if err := r.skipped(number, err); err != nil {
				return err
			}
		}
		return nil
	})
	if err == nil && traces == 0 {
		return errors.New("it is a cuBLASLt log that traces no matmul: record it with CUBLASLT_LOG_LEVEL=2")
	}
	return err
}

// descriptor is the text of one in a trace, such as "type=R_16F rows=8 cols=4 ld=8". Defaults are left out.
type descriptor string

func descriptorIn(entry, opening string) descriptor {
	_, rest, _ := strings.Cut(entry, opening)
	if fields, _, closed := strings.Cut(rest, "]"); closed && !strings.Contains(fields, "[") {
		return descriptor(fields)
	}
	return ""
}

func (d descriptor) field(name string) string {
	for field := range strings.SplitSeq(string(d), " ") {
		if key, value, _ := strings.Cut(field, "="); key == name {
			return value
		}
	}
	return ""
}

// matrix is an operand as cuBLASLt has it.
type matrix struct {
	element                       gemm.Type
	rows, cols, ld, batch, stride int
	byRows                        bool
}

func (d descriptor) matrix() (m matrix, err error) {
	m.batch = 1
	for field := range strings.SplitSeq(string(d), " ") {
		switch key, value, _ := strings.Cut(field, "="); key {
		case "type":
			m.element, err = tracedType(value)
		case "rows":
			m.rows, err = tracedCount(value)
		case "cols":
			m.cols, err = tracedCount(value)
		case "ld":
			m.ld, err = tracedCount(value)
		case "batchCount":
			m.batch, err = tracedCount(value)
		case "stridedBatchOffset":
			m.stride, err = tracedCount(value)
		case "order":
			if m.byRows = value == "ORDER_ROW"; !m.byRows && value != "ORDER_COL" {
				err = errLayout
			}
		default:
			if strings.HasSuffix(value, "POINTER_ARRAY") {
				err = errLayout
			}
		}
		if err != nil {
			return m, err
		}
	}
	if m.element == 0 {
		return m, errDamaged
	}
	return m, nil
}

func tracedCount(text string) (int, error) {
	n, err := strconv.Atoi(text)
	if err != nil {
		return 0, errDamaged
	} else if n < 0 {
		return 0, errLayout
	}
	return n, nil
}

func tracedType(name string) (gemm.Type, error) {
	switch {
	case name == "R_16BF":
		return gemm.BF16, nil
	case name == "R_16F":
		return gemm.F16, nil
	case name == "R_32F":
		return gemm.F32, nil
	case name == "R_64F":
		return 0, errFP64
	case strings.HasPrefix(name, "C_"):
		return 0, errComplex
	case strings.Contains(name, "F_"): // R_8F_E4M3
		return 0, errFP8
	case strings.HasSuffix(name, "I"), strings.HasSuffix(name, "U"):
		return 0, errInteger
	}
	return 0, errOtherTypes
}

var tracedEpilogues = map[string]gemm.Epilogue{
	"": gemm.None, "EPILOGUE_DEFAULT": gemm.None, "EPILOGUE_BIAS": gemm.Bias,
	"EPILOGUE_RELU": gemm.ReLU, "EPILOGUE_RELU_BIAS": gemm.BiasReLU,
	"EPILOGUE_GELU": gemm.GELU, "EPILOGUE_GELU_BIAS": gemm.BiasGELU,
}

func tracedShape(entry string) (gemm.Shape, error) {
	compute := descriptorIn(entry, "computeDesc=[")
	a, errA := descriptorIn(entry, "Adesc=[").matrix()
	b, errB := descriptorIn(entry, "Bdesc=[").matrix()
	d, errD := descriptorIn(entry, "Ddesc=[").matrix()
	if compute == "" {
		return gemm.Shape{}, errDamaged
	} else if err := cmp.Or(errA, errB, errD); err != nil {
		return gemm.Shape{}, err
	}
	transA, transB := cmp.Or(compute.field("transa"), "OP_N") != "OP_N", cmp.Or(compute.field("transb"), "OP_N") != "OP_N"
	m, k := a.sizes(transA)
	inner, n := b.sizes(transB)
	epilogue, known := tracedEpilogues[compute.field("epilogue")]
	switch {
	case m != d.rows || n != d.cols || k != inner:
		return gemm.Shape{}, errDamaged
	case a.element != b.element || d.element != a.element && d.element != gemm.F32:
		return gemm.Shape{}, errOtherTypes
	case !known || epilogue.HasBias() && d.byRows: // cuBLASLt's bias has an element for each row of D
		return gemm.Shape{}, errEpilogue
	case d.batch > 1 && d.stride == 0:
		return gemm.Shape{}, errLayout
	}
	s := gemm.Shape{
		M: m, N: n, K: k, Batch: d.batch, Type: a.element, Out: d.element, Epilogue: epilogue,
		// An input that is not in D's order is its own transpose in that order.
		TransA: transA != (a.byRows != d.byRows), TransB: transB != (b.byRows != d.byRows),
		LDA: a.ld, LDB: b.ld, LDC: d.ld,
		StrideA: cmp.Or(a.stride, gemm.Broadcast), StrideB: cmp.Or(b.stride, gemm.Broadcast), StrideC: d.stride,
	}
	if s.Type == gemm.F32 && strings.HasPrefix(compute.field("computeType"), "COMPUTE_32F_FAST_") {
		s.Type = gemm.TF32
	}
	if !d.byRows {
		s = rowMajor(s)
	}
	return s, nil
}

func (m matrix) sizes(transposed bool) (rows, cols int) {
	if transposed {
		return m.cols, m.rows
	}
	return m.rows, m.cols
}
