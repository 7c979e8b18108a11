package input

import (
	"cmp"
	"fmt"
	"io"
	"regexp"
	"strings"

	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/blas"
	"github.com/gemmtune/gemmtune/internal/workload"
	"github.com/gemmtune/gemmtune/internal/workload/model"
)

var (
	// tunableOpLine matches the start of a line that only a TunableOp file has.
	tunableOpLine = regexp.MustCompile(`^[\s"]*(\w+TunableOp_\S+_[NT]{2}\W+[ntNT]{2}_|Validator\W+PT_VERSION)`)
	// operatorPattern matches a row's first cell, such as GemmTunableOp_BFloat16_TN. It captures the operator and the
	// element types.
	operatorPattern = regexp.MustCompile(`^(\w+)TunableOp_(.+)_[NT]{2}$`)
	// parametersPattern matches a row's second cell, such as tn_6144_16_4096_ld_4096_4096_6144. It captures the two
	// transposes, M, N and K, and then the batch and the three leading dimensions, which are optional.
	parametersPattern = regexp.MustCompile(`^(?i)([ntc])([ntc])_(\d+)_(\d+)_(\d+)(?:_B_(\d+))?(?:_ld_(\d+)_(\d+)_(\d+))?$`)
)

// readTunableOp reads either of the files that PyTorch's TunableOp writes: its untuned GEMMs, or its results.
func (r *reader) readTunableOp(text io.Reader) error {
	r.kind = Log
	t := tunableOpReader{reader: r}
	if err := eachLine(text, t.readLine); err != nil || t.doubtfulLine == 0 {
		return err
	}
	return r.skipped.countOrReturn(t.doubtfulLine, errParameters)
}

// tunableOpReader holds back a row that could have been cut inside K, until another row shows that the file goes on.
// Old releases of PyTorch end a row at K, so a row is doubtful only if the one before has leading dimensions.
type tunableOpReader struct {
	*reader
	lastHadLeadingDimensions bool
	doubtful                 workload.Item
	doubtfulLine             int // or 0
}

func (t *tunableOpReader) readLine(lineNumber int, line string) error {
	// A spreadsheet may have saved the file with another delimiter, with quotes, or with a "sep=;" line.
	cells := strings.FieldsFunc(line, func(c rune) bool { return strings.ContainsRune(",;\t \"", c) })
	if len(cells) == 0 || isBlankOrComment(line) {
		return nil
	}
	if cells[0] == "Validator" || cells[0] == "sep=" {
		return nil
	}

	match := operatorPattern.FindStringSubmatch(cells[0])
	if match == nil || len(cells) < 2 {
		return fmt.Errorf("%.40q is not a TunableOp operator and its parameters", line)
	}
	operator, typeName := match[1], match[2]

	if t.doubtfulLine != 0 {
		t.doubtfulLine = 0
		if err := t.set.Add(t.doubtful); err != nil {
			return err
		}
	}
	hasLeadingDimensions := strings.Contains(cells[1], "_ld_")
	isDoubtful := t.lastHadLeadingDimensions && !hasLeadingDimensions && len(cells) == 2
	t.lastHadLeadingDimensions = hasLeadingDimensions

	shape, err := tunableOpShape(operator, typeName, cells[1])
	if err != nil {
		return t.skipped.countOrReturn(lineNumber, err)
	}
	item := workload.Item{Shape: shape, Count: 1}
	if isDoubtful {
		t.doubtful, t.doubtfulLine = item, lineNumber
		return nil
	}
	return t.set.Add(item)
}

// tunableOpShape returns the row-major shape of a row. It returns a skipReason for a GEMM that cannot be run, and
// another error for parameters that are malformed.
func tunableOpShape(operator, typeName, parameters string) (gemm.Shape, error) {
	switch {
	case strings.Contains(parameters, "*"):
		return gemm.Shape{}, errWildcard
	case strings.Contains(typeName, "fnuz"):
		return gemm.Shape{}, errFNUZ
	case strings.Contains(typeName, "Float4"):
		return gemm.Shape{}, blas.ErrNarrow
	case operator == "ScaledGemm":
		return scaledGemmShape(typeName, parameters)
	case strings.Contains(typeName, "complex"):
		return gemm.Shape{}, blas.ErrComplex
	case strings.EqualFold(typeName, "double"):
		return gemm.Shape{}, blas.ErrFP64
	case operator != "Gemm" && operator != "GemmAndBias" && operator != "GemmStridedBatched":
		return gemm.Shape{}, errOperator
	}
	elementType, err := model.ParseType(typeName)
	if err != nil || elementType.HasScales() { // only ScaledGemm says what an FP8 GEMM's scales and output are
		return gemm.Shape{}, blas.ErrOtherTypes
	}

	s, err := parseTunableOpParameters(operator, parameters)
	if err != nil {
		return gemm.Shape{}, err
	}
	s.Type = elementType
	if operator == "GemmAndBias" {
		s.Epilogue = gemm.Bias
	}
	return packSingleRows(blas.ToRowMajor(s)), nil
}

// parseTunableOpParameters returns the sizes and layout of a column-major call. Those that the text omits are zero.
func parseTunableOpParameters(operator, parameters string) (gemm.Shape, error) {
	const (
		transAGroup    = 1
		transBGroup    = 2
		firstSizeGroup = 3
		batchGroup     = 6
	)
	isBatched := operator == "GemmStridedBatched"
	match := parametersPattern.FindStringSubmatch(parameters)
	if match == nil || (match[batchGroup] != "") != isBatched {
		return gemm.Shape{}, fmt.Errorf("%.60q is not the parameters of %sTunableOp", parameters, operator)
	}

	s := gemm.Shape{
		TransA: !strings.EqualFold(match[transAGroup], "n"),
		TransB: !strings.EqualFold(match[transBGroup], "n"),
	}
	for i, field := range []*int{&s.M, &s.N, &s.K, &s.Batch, &s.LDA, &s.LDB, &s.LDC} {
		digits := cmp.Or(match[firstSizeGroup+i], "0")
		if err := setNumber(field, digits, 0); err != nil {
			return gemm.Shape{}, err
		}
	}
	return s, nil
}

// packSingleRows clears the leading dimension of each operand that has at most one row. PyTorch records such a matrix
// with whatever stride its tensor had, but then passes it to cuBLAS as packed.
func packSingleRows(s gemm.Shape) gemm.Shape {
	if s.A().Rows <= 1 {
		s.LDA = 0
	}
	if s.B().Rows <= 1 {
		s.LDB = 0
	}
	if s.C().Rows <= 1 {
		s.LDC = 0
	}
	return s
}
