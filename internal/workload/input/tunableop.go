package input

import (
	"cmp"
	"fmt"
	"io"
	"regexp"
	"strings"

	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/workload"
	"github.com/gemmtune/gemmtune/internal/workload/model"
)

var (
	tunableOpMark = regexp.MustCompile(`^[\s"]*(\w+TunableOp_\S+_[NT]{2}\W+[ntNT]{2}_|Validator\W+PT_VERSION)`)
	// operator is such as GemmTunableOp_BFloat16_TN, and parameters such as tn_6144_16_4096_ld_4096_4096_6144.
	operator   = regexp.MustCompile(`^(\w+)TunableOp_(.+)_[NT]{2}$`)
	parameters = regexp.MustCompile(`^(?i)([ntc])([ntc])_(\d+)_(\d+)_(\d+)(?:_B_(\d+))?(?:_ld_(\d+)_(\d+)_(\d+))?$`)
)

const errOperator unrunnable = "the operator is unknown"

// tunableOp reads the file in which PyTorch records untuned GEMMs, or the one with its results.
func (r *reader) tunableOp(text io.Reader) error {
	r.kind = Capture
	return eachLine(text, func(number int, line string) error {
		cells := strings.FieldsFunc(line, func(c rune) bool { return strings.ContainsRune(",;\t \"", c) })
		if len(cells) == 0 || silent(line) || cells[0] == "Validator" || cells[0] == "sep=" {
			return nil
		}
		op := operator.FindStringSubmatch(cells[0])
		if op == nil || len(cells) < 2 {
			return fmt.Errorf("%.40q is not a TunableOp operator and its parameters", line)
		}
		shape, err := tunableShape(op[1], op[2], cells[1])
		if err != nil {
			return r.skipped(number, err)
		}
		return r.set.Add(workload.Item{Shape: shape, Count: 1})
	})
}

func tunableShape(op, element, signature string) (s gemm.Shape, err error) {
	switch {
	case op == "ScaledGemm", strings.HasPrefix(element, "Float8"):
		return s, errFP8
	case strings.Contains(element, "complex"):
		return s, errComplex
	case strings.EqualFold(element, "double"):
		return s, errFP64
	case op == "GemmAndBias":
		s.Epilogue = gemm.Bias
	case op != "Gemm" && op != "GemmStridedBatched":
		return s, errOperator
	}
	if s.Type, err = model.ParseType(element); err != nil {
		return s, errOtherTypes
	}
	p := parameters.FindStringSubmatch(signature)
	if p == nil || (p[6] != "") != (op == "GemmStridedBatched") {
		return s, fmt.Errorf("%.60q is not the parameters of %sTunableOp", signature, op)
	}
	s.TransA, s.TransB = !strings.EqualFold(p[1], "n"), !strings.EqualFold(p[2], "n")
	for i, field := range []*int{&s.M, &s.N, &s.K, &s.Batch, &s.LDA, &s.LDB, &s.LDC} {
		if err := number(field, cmp.Or(p[3+i], "0"), 0); err != nil {
			return s, err
		}
	}
	s = rowMajor(s)
	// A matrix of one row is recorded with whatever stride its tensor had, and is then passed to cuBLAS as packed.
	for ld, operand := range map[*int]gemm.Layout{&s.LDA: s.A(), &s.LDB: s.B(), &s.LDC: s.C()} {
		if operand.Rows <= 1 {
			*ld = 0
		}
	}
	return s, nil
}
