package input

import (
	"cmp"
	"errors"
	"io"
	"regexp"
	"strings"

	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/blas"
	"github.com/gemmtune/gemmtune/internal/workload"
)

// cuBLAS's own log has a line for each call, and then a line for each of its arguments.
var (
	// cublasCallLine captures the name of the function.
	cublasCallLine = regexp.MustCompile(`I! cuBLAS \(v[\d.]+\) function .*?\b(cublas\w+)\(`)
	// cublasArgumentLine captures an argument's name, and its number or the name of its enumerator. That name has spaces
	// if cuBLAS does not know it, as in "UNKNOWN cudaDataType_t TYPE(28)".
	cublasArgumentLine = regexp.MustCompile(`i! +(\w+): type=[^;]*; val=(\w[\w ]*\(|-?\d+\s*$)`)
	// cublasMathMode captures the handle's math mode, which follows the arguments of a call that has a handle.
	cublasMathMode = regexp.MustCompile(`; MathMode=(\w+_MATH)\b`)
	// cublasGEMM captures the letter for a GEMM function's type, its kind of batch, and Ex if it takes types as arguments.
	cublasGEMM = regexp.MustCompile(`^cublas([SHDCZ]?)[gG]emm(?:3m)?(\w*Batched)?(Ex)?`)
)

// typesByLetter has the types of the functions that do not take them as arguments.
var typesByLetter = map[string]string{"S": "R_32F", "H": "R_16F", "D": "R_64F", "C": "C_32F", "Z": "C_64F"}

// cublasCall is a logged call of a GEMM function.
type cublasCall struct {
	lineNumber        int
	letter, batchKind string
	takesTypes        bool
	arguments         map[string]string // by their names in lower case
	mathMode          string
	// expectsMathMode says that an earlier call had a math mode, so that this one is cut short if it has none.
	expectsMathMode bool
	// garbled says that an argument came twice, as when the lines of two processes are mixed.
	garbled bool
}

// readCublasLog adds the GEMM of each call in the log that CUBLAS_LOGINFO_DBG=1 turns on.
func (r *reader) readCublasLog(text io.Reader) error {
	r.kind = Log
	var call *cublasCall
	var hasGEMMs, hasMathModes bool
	finishCall := func() error {
		if call == nil {
			return nil
		}
		hasGEMMs = true
		call.expectsMathMode = hasMathModes
		hasMathModes = hasMathModes || call.mathMode != ""
		item, err := call.item()
		if err != nil {
			return r.skipped.countOrReturn(call.lineNumber, err)
		}
		return r.set.Add(item)
	}

	err := eachLineAndEnd(text, func(lineNumber int, line string, hasEnd bool) error {
		function := cublasCallLine.FindStringSubmatch(line)
		if function == nil {
			if call != nil {
				call.readLine(line, hasEnd)
			}
			return nil
		}
		err := finishCall()
		call = nil
		if match := cublasGEMM.FindStringSubmatch(function[1]); match != nil {
			call = &cublasCall{
				lineNumber: lineNumber, letter: match[1], batchKind: match[2], takesTypes: match[3] != "", arguments: map[string]string{},
			}
		}
		return err
	})
	if err != nil {
		return err
	}
	if err := finishCall(); err != nil || hasGEMMs {
		return err
	}
	return errors.New("the cuBLAS log has no call of a GEMM function: " +
		"if the program calls cuBLASLt, record it with CUBLASLT_LOG_LEVEL=2")
}

func (c *cublasCall) readLine(line string, hasEnd bool) {
	const mostArguments = 64
	if c.mathMode != "" {
		return // The call is complete, so the line belongs to another.
	}
	if match := cublasMathMode.FindStringSubmatch(line); match != nil {
		c.mathMode = match[1]
	}
	match := cublasArgumentLine.FindStringSubmatch(line)
	if match == nil || len(c.arguments) >= mostArguments {
		return
	}
	// A number at the very end of the file may have lost digits.
	if value, isEnumerator := strings.CutSuffix(match[2], "("); isEnumerator || hasEnd {
		name := strings.ToLower(match[1])
		c.garbled = c.garbled || c.arguments[name] != ""
		c.arguments[name] = strings.TrimSpace(value)
	}
}

// item returns the call's GEMM. Its errors are all skipReasons.
func (c *cublasCall) item() (workload.Item, error) {
	if c.batchKind != "" && c.batchKind != "StridedBatched" {
		return workload.Item{}, blas.ErrLayout
	}
	var errs []error
	size := func(name string) int {
		n, err := parseTracedSize(c.arguments[name])
		errs = append(errs, err)
		return n
	}
	enumerator := func(name string) string {
		if c.arguments[name] == "" {
			errs = append(errs, errDamaged)
		}
		return c.arguments[name]
	}
	transposes := func(name string) bool { return enumerator(name) != "CUBLAS_OP_N" }
	matrix := func(name string, rows, cols int, transposed bool) blas.Matrix {
		m := blas.Matrix{Rows: rows, Cols: cols, LD: size("ld" + name)}
		if transposed {
			m.Rows, m.Cols = cols, rows
		}
		if c.batchKind != "" {
			m.Stride = size("stride" + name)
		}
		typeName := typesByLetter[c.letter]
		if c.takesTypes {
			typeName = strings.TrimPrefix(enumerator(name+"type"), "CUDA_")
		}
		var err error
		m.Type, err = blas.ParseType(typeName)
		errs = append(errs, err)
		return m
	}

	var compute string
	if c.letter == "" {
		compute = enumerator("computetype")
	}
	tf32Mode := c.mathMode == "CUBLAS_TF32_TENSOR_OP_MATH"
	call := blas.Matmul{
		TransA: transposes("transa"), TransB: transposes("transb"), Batch: 1, BiasType: blas.DefaultBiasType,
		AllowsTF32: strings.Contains(compute, "32F_FAST_") || tf32Mode && !strings.Contains(compute, "PEDANTIC"),
	}
	m, n, k := size("m"), size("n"), size("k")
	call.A, call.B, call.D = matrix("a", m, k, call.TransA), matrix("b", k, n, call.TransB), matrix("c", m, n, false)
	if c.batchKind != "" {
		call.Batch = size("batchcount")
	}
	mayBeTF32 := call.A.Type == gemm.F32 && c.expectsMathMode && c.mathMode == ""
	if c.garbled || mayBeTF32 || errors.Is(errors.Join(errs...), errDamaged) {
		return workload.Item{}, errDamaged // which may be the cause of the other errors
	}
	if err := cmp.Or(errs...); err != nil {
		return workload.Item{}, err
	}

	if call.Batch == 0 {
		return workload.Item{}, errUnrunnable // A shape would take this batch for the default, which is 1.
	}

	shape, err := call.Shape()
	return workload.Item{Shape: shape, Count: 1}, err
}
