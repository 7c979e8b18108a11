package input

import (
	"cmp"
	"errors"
	"io"
	"regexp"
	"strings"

	"github.com/gemmtune/gemmtune/internal/blas"
	"github.com/gemmtune/gemmtune/internal/workload"
)

// cuBLAS's own log has a line for each call, and then a line for each of its arguments.
var (
	// cublasCallLine captures the name of the function.
	cublasCallLine = regexp.MustCompile(`I! cuBLAS \(v[\d.]+\) function .*?\b(cublas\w+)\(`)
	// cublasArgumentLine captures an argument's name, and its number or the name of its enumerator.
	cublasArgumentLine = regexp.MustCompile(`i! +(\w+): type=[^;]*; val=(\w+\(|-?\d+\s*$)`)
	// cublasGEMM captures the letter for a GEMM function's type, and its kind of batch.
	cublasGEMM = regexp.MustCompile(`^cublas([SHDCZ]?)[gG]emm(?:3m)?(\w*Batched)?`)
)

// typesByLetter has the types of the functions that do not take them as arguments.
var typesByLetter = map[string]string{"S": "R_32F", "H": "R_16F", "D": "R_64F", "C": "C_32F", "Z": "C_64F"}

// cublasCall is a logged call of a GEMM function.
type cublasCall struct {
	lineNumber        int
	letter, batchKind string
	arguments         map[string]string // by their names in lower case
	tf32Mode          bool              // whether the handle's math mode allows TF32
}

// readCublasLog adds the GEMM of each call in the log that CUBLAS_LOGINFO_DBG=1 turns on.
func (r *reader) readCublasLog(text io.Reader) error {
	r.kind = Log
	var call *cublasCall
	finishCall := func() error {
		if call == nil {
			return nil
		}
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
			call = &cublasCall{lineNumber: lineNumber, letter: match[1], batchKind: match[2], arguments: map[string]string{}}
		}
		return err
	})
	if err != nil {
		return err
	}
	return finishCall()
}

func (c *cublasCall) readLine(line string, hasEnd bool) {
	const mostArguments = 64
	c.tf32Mode = c.tf32Mode || strings.Contains(line, "MathMode=CUBLAS_TF32")
	match := cublasArgumentLine.FindStringSubmatch(line)
	if match == nil || len(c.arguments) >= mostArguments {
		return
	}
	// A number at the very end of the file may have lost digits.
	if value, isEnumerator := strings.CutSuffix(match[2], "("); isEnumerator || hasEnd {
		c.arguments[strings.ToLower(match[1])] = strings.TrimSpace(value)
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
	transposes := func(name string) bool {
		if c.arguments[name] == "" {
			errs = append(errs, errDamaged)
		}
		return c.arguments[name] != "CUBLAS_OP_N"
	}
	matrix := func(name string, rows, cols int, transposed bool) blas.Matrix {
		m := blas.Matrix{Rows: rows, Cols: cols, LD: size("ld" + name)}
		if transposed {
			m.Rows, m.Cols = cols, rows
		}
		if c.batchKind != "" {
			m.Stride = size("stride" + name)
		}
		var err error
		m.Type, err = blas.ParseType(cmp.Or(strings.TrimPrefix(c.arguments[name+"type"], "CUDA_"), typesByLetter[c.letter]))
		errs = append(errs, err)
		return m
	}

	compute := c.arguments["computetype"]
	call := blas.Matmul{
		TransA: transposes("transa"), TransB: transposes("transb"), Batch: 1, BiasType: blas.DefaultBiasType,
		AllowsTF32: strings.Contains(compute, "32F_FAST_") || c.tf32Mode && !strings.Contains(compute, "PEDANTIC"),
	}
	m, n, k := size("m"), size("n"), size("k")
	call.A, call.B, call.D = matrix("a", m, k, call.TransA), matrix("b", k, n, call.TransB), matrix("c", m, n, false)
	if c.batchKind != "" {
		call.Batch = size("batchcount")
	}
	if errors.Is(errors.Join(errs...), errDamaged) {
		return workload.Item{}, errDamaged // which may be the cause of the other errors
	}
	if err := cmp.Or(errs...); err != nil {
		return workload.Item{}, err
	}

	shape, err := call.Shape()
	return workload.Item{Shape: shape, Count: 1}, err
}
