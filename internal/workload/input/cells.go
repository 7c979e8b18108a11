package input

import (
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
	// formatted is a whole number as a spreadsheet or pandas may write it: 4,096 or 4096.0.
	formatted = regexp.MustCompile(`^(\d+|[1-9]\d{0,2}(?:[,_'’\p{Zs}]\d{3})+)(?:\.0+)?$`)
	// scientific is how NumPy writes one: 4.096000e+03.
	scientific = regexp.MustCompile(`^(\d)(?:\.(\d+))?[eE]\+?(\d\d?)$`)
	// ambiguous has a point that may mark thousands or a fraction.
	ambiguous = regexp.MustCompile(`^[1-9]\d{0,2}\.\d{3}$`)
	nonDigit  = regexp.MustCompile(`\D`)
)

func number(field *int, cell string, least int) (err error) {
	if *field, err = strconv.Atoi(cell); errors.Is(err, strconv.ErrSyntax) {
		*field, err = parseFormatted(cell)
	}
	switch {
	case errors.Is(err, strconv.ErrRange):
		return fmt.Errorf("%.40q is out of range", cell)
	case errors.Is(err, strconv.ErrSyntax), err == nil && *field < least:
		return fmt.Errorf("%.40q is not a whole number of %d or more", cell, least)
	}
	return err
}

func parseFormatted(cell string) (int, error) {
	if ambiguous.MatchString(cell) {
		return 0, fmt.Errorf("%q may be thousands or a fraction: write it with digits alone", cell)
	}
	if parts := scientific.FindStringSubmatch(cell); parts != nil {
		exponent, _ := strconv.Atoi(parts[3])
		if exponent > len(parts[2]) {
			return 0, fmt.Errorf("%.40q may have been rounded: write all of its digits", cell)
		}
		cell = parts[1] + parts[2][:exponent] + "." + parts[2][exponent:] + "0"
	}
	if parts := formatted.FindStringSubmatch(cell); parts != nil {
		return strconv.Atoi(nonDigit.ReplaceAllString(parts[1], ""))
	}
	return 0, strconv.ErrSyntax
}

// stride reads zero as cuBLAS does: every product of the batch gets the same matrix.
func stride(field *int, cell string) error {
	err := number(field, cell, 0)
	if *field == 0 {
		*field = gemm.Broadcast
	}
	return err
}

func boolean(field *bool, cell string) error {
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

func elementType(field *gemm.Type, cell string) (err error) {
	*field, err = model.ParseType(cell)
	return err
}

var epilogueSpelling = strings.NewReplacer("+", "_", "-", "_", " ", "_")

func epilogue(field *gemm.Epilogue, cell string) (err error) {
	*field, err = gemm.ParseEpilogue(epilogueSpelling.Replace(fmt.Sprintf("%.40s", cell)))
	return err
}

// printable returns a name as one line of UTF-8, which cannot command a terminal.
func printable(name string) string {
	if !utf8.ValidString(name) {
		name, _ = charmap.Windows1252.NewDecoder().String(name) // which Excel writes, and in which any byte is valid
	}
	return strings.Join(strings.FieldsFunc(name, func(c rune) bool { return unicode.IsSpace(c) || unicode.IsControl(c) }), " ")
}
