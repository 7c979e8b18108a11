package input

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/encoding/charmap"

	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/workload/model"
)

var (
	// formattedNumber matches a whole number as a spreadsheet or pandas may write it, such as 4,096 or 4096.0.
	formattedNumber = regexp.MustCompile(`^(\d+|[1-9]\d{0,2}(?:[,_'’\p{Zs}]\d{3})+)(?:\.0+)?$`)
	// scientificNumber matches a number as NumPy writes it, such as 4.096000e+03.
	scientificNumber = regexp.MustCompile(`^(\d)(?:\.(\d+))?[eE]\+?(\d\d?)$`)
	// ambiguousNumber matches a number such as 4.096, whose point may separate thousands or start a fraction.
	ambiguousNumber = regexp.MustCompile(`^[1-9]\d{0,2}\.\d{3}$`)

	nonDigit = regexp.MustCompile(`\D`)
)

// setNumber stores in field the whole number that a cell holds. A number below minimum is an error.
func setNumber(field *int, cell string, minimum int) error {
	n, err := strconv.Atoi(cell)
	if errors.Is(err, strconv.ErrSyntax) {
		n, err = parseFormattedNumber(cell)
	}

	switch {
	case errors.Is(err, strconv.ErrRange):
		return fmt.Errorf("%.40q is out of range", cell)
	case errors.Is(err, strconv.ErrSyntax), err == nil && n < minimum:
		return fmt.Errorf("%.40q is not a whole number of %d or more", cell, minimum)
	case err != nil:
		return err
	}
	*field = n
	return nil
}

// parseFormattedNumber parses a whole number that has thousands separators, a fraction of zero or an exponent.
// It returns [strconv.ErrSyntax] if the cell holds no whole number.
func parseFormattedNumber(cell string) (int, error) {
	if ambiguousNumber.MatchString(cell) {
		return 0, fmt.Errorf("%q may be thousands or a fraction: write it with digits alone", cell)
	}

	if match := scientificNumber.FindStringSubmatch(cell); match != nil {
		whole, fraction := match[1], match[2]
		exponent, _ := strconv.Atoi(match[3]) // the pattern allows only one or two digits
		if exponent > len(fraction) {
			return 0, fmt.Errorf("%.40q may have been rounded: write all of its digits", cell)
		}
		// Move the point to the right. The extra zero keeps a digit after it.
		cell = whole + fraction[:exponent] + "." + fraction[exponent:] + "0"
	}

	match := formattedNumber.FindStringSubmatch(cell)
	if match == nil {
		return 0, strconv.ErrSyntax
	}
	return strconv.Atoi(nonDigit.ReplaceAllString(match[1], ""))
}

// setStride stores a batch stride in field. As in cuBLAS, zero gives every GEMM of the batch the same matrix.
func setStride(field *int, cell string) error {
	if err := setNumber(field, cell, 0); err != nil {
		return err
	}
	if *field == 0 {
		*field = gemm.Broadcast
	}
	return nil
}

// setGroups stores a number of groups in field. Zero means that the shape is not grouped.
func setGroups(field *int, cell string) error {
	err := setNumber(field, cell, 0)
	if err != nil && strings.ContainsFunc(cell, unicode.IsLetter) {
		return fmt.Errorf("%w (this column counts a grouped GEMM's groups, and a label belongs in the column group)", err)
	}
	return err
}

// setBool stores a flag in field. It accepts the T and N of BLAS, and the usual spellings of a boolean.
func setBool(field *bool, cell string) error {
	switch strings.ToLower(cell) {
	case "true", "t", "yes", "y", "1", "1.0":
		*field = true
	case "false", "f", "no", "n", "0", "0.0":
		*field = false
	default:
		return fmt.Errorf("%.40q is neither true nor false, nor T or N", cell)
	}
	return nil
}

// setType stores an element type in field.
func setType(field *gemm.Type, cell string) (err error) {
	*field, err = model.ParseType(cell)
	return err
}

// scalingAliases maps the normalized names that frameworks have for a scaling to its own name.
var scalingAliases = map[string]string{
	"pertensor": "tensor", "tensorwise": "tensor", "perrow": "row", "rowwise": "row",
	"blockwise1x128": "1x128", "blockwise128x128": "128x128",
}

// setScaling stores a scaling in field. It accepts names such as per_tensor and RowWise, and × for the x of a block.
func setScaling(field *gemm.Scaling, cell string) (err error) {
	cell = fmt.Sprintf("%.40s", cell) // shortened, because ParseScaling's error quotes the whole name
	name := strings.ReplaceAll(normalizeName(cell), "×", "x")
	if scaling, err := gemm.ParseScaling(cmp.Or(scalingAliases[name], name)); err == nil {
		*field = scaling
		return nil
	}
	*field, err = gemm.ParseScaling(cell) // so that the error quotes the user's own spelling
	return err
}

var epilogueSeparators = strings.NewReplacer("+", "_", "-", "_", " ", "_")

// setEpilogue stores an epilogue in field. It accepts bias+relu, bias-relu and "bias relu" for bias_relu.
func setEpilogue(field *gemm.Epilogue, cell string) (err error) {
	name := fmt.Sprintf("%.40s", cell) // shortened, because ParseEpilogue's error quotes the whole name
	*field, err = gemm.ParseEpilogue(epilogueSeparators.Replace(name))
	return err
}

// setText stores a name or a group in field as one line of UTF-8. Control characters become spaces, so that the
// printed text cannot send escape sequences to a terminal. It never fails.
func setText(field *string, cell string) error {
	if !utf8.ValidString(cell) {
		// Excel writes CSV in Windows-1252. Decoding cannot fail, because the decoder accepts every byte.
		cell, _ = charmap.Windows1252.NewDecoder().String(cell)
	}
	words := strings.FieldsFunc(cell, func(c rune) bool { return unicode.IsSpace(c) || unicode.IsControl(c) })
	*field = strings.Join(words, " ")
	return nil
}
