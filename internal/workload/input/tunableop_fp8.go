package input

import (
	"cmp"
	"regexp"

	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/blas"
	"github.com/gemmtune/gemmtune/internal/workload/model"
)

var (
	// scaledTypesPattern matches the types of a ScaledGemm, such as Float8_e5m2_Float8_e4m3fn_BFloat16. It captures
	// those of the two inputs and of the output.
	scaledTypesPattern = regexp.MustCompile(`^(Float8_[a-z0-9]+)_(Float8_[a-z0-9]+)_(\w+)$`)
	// scaledParametersPattern matches the parameters of a ScaledGemm, such as tn_64_16_32_ld_32_32_64_rw_1_bias_None.
	// It captures those of a plain GEMM, whether the scales are per row, and the bias's type.
	// Early versions of PyTorch write only the first of these parts.
	scaledParametersPattern = regexp.MustCompile(`^(.+?)(?:_rw_([01])(?:_bias_(\w+))?)?$`)
)

// scaledGemmShape returns the row-major shape of a call of torch._scaled_mm. Its errors are all skipReasons, because
// PyTorch has changed this operator's parameters before, and a new form should not cost a file its other rows.
func scaledGemmShape(typeNames, parameters string) (gemm.Shape, error) {
	a, b, out, err := parseScaledTypes(typeNames)
	if err != nil {
		return gemm.Shape{}, err
	}
	match := scaledParametersPattern.FindStringSubmatch(parameters)
	if match == nil {
		return gemm.Shape{}, errParameters
	}
	sizes, perRow, bias := match[1], match[2] == "1", cmp.Or(match[3], "None")

	s, err := parseTunableOpParameters("ScaledGemm", sizes)
	if err != nil {
		return gemm.Shape{}, errParameters
	}
	s = packSingleRows(blas.ToRowMajor(s))

	// The sizes are those of the column-major call, but the types are in the order of torch._scaled_mm's arguments.
	// So the types are not swapped.
	s.Type, s.TypeB, s.Out = a, b, out
	if perRow {
		s.ScaleA, s.ScaleB = gemm.PerRow, gemm.PerRow
	}
	if bias != "None" {
		biasType, err := model.ParseType(bias)
		if err != nil {
			return gemm.Shape{}, errParameters
		}
		if biasType != out {
			return gemm.Shape{}, blas.ErrBiasType
		}
		s.Epilogue = gemm.Bias
	}

	if s.Validate() != nil {
		return gemm.Shape{}, errParameters
	}
	return s, nil
}

// parseScaledTypes parses the types in the name of a ScaledGemm. Its errors are all skipReasons.
func parseScaledTypes(names string) (a, b, out gemm.Type, err error) {
	match := scaledTypesPattern.FindStringSubmatch(names)
	if match == nil {
		return 0, 0, 0, blas.ErrOtherTypes
	}

	a, errA := model.ParseType(match[1])
	b, errB := model.ParseType(match[2])
	out, errOut := model.ParseType(match[3])
	switch {
	case cmp.Or(errA, errB, errOut) != nil:
		return 0, 0, 0, blas.ErrOtherTypes
	case out.HasScales():
		return 0, 0, 0, blas.ErrFP8Output
	}
	return a, b, out, nil
}
