package report

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"unicode"
)

const (
	// maxTextLength is the most characters that the page shows of any one name or reason.
	maxTextLength = 300
	// noValue is shown in place of a measurement that is missing.
	noValue = "–"
)

// scaleToUnit rounds x to three significant digits, and expresses it in the largest unit that keeps it at 1 or more.
// The first unit is that of x, and each of the others is 1000 times the one before.
func scaleToUnit(x float64, units ...string) (float64, string) {
	x, _ = strconv.ParseFloat(fmt.Sprintf("%.3g", x), 64) // round first, so that 999.6 moves up to the next unit
	for math.Abs(x) >= 1000 && len(units) > 1 {
		x /= 1000
		units = units[1:]
	}
	return x, units[0]
}

// withUnit formats x with three significant digits and one of the units. Zero is shown as noValue.
func withUnit(x float64, units ...string) string {
	const maxDecimals = 4
	if x == 0 {
		return noValue
	}

	x, unit := scaleToUnit(x, units...)
	exponent := math.Floor(math.Log10(math.Abs(x)))
	decimals := min(max(2-exponent, 0), maxDecimals)
	return fmt.Sprintf("%.*f\u00a0%s", int(decimals), x, unit)
}

// duration formats a time that is given in microseconds.
func duration(micros float64) string { return withUnit(micros, "µs", "ms", "s") }

// rate formats an amount per second, such as "3.07 TB/s" for the unit "B".
func rate(perSecond float64, unit string) string {
	return withUnit(perSecond/1e6, "M"+unit+"/s", "G"+unit+"/s", "T"+unit+"/s")
}

// abbreviate formats a number with an SI prefix, such as 2.5k.
func abbreviate(x float64) string {
	x, prefix := scaleToUnit(x, "", "k", "M", "G", "T", "P")
	return fmt.Sprintf("%.3g%s", x, prefix)
}

// shortCount formats a count in full, or abbreviates it if it is too wide for its column.
func shortCount(n int) string {
	const tooWide = 100_000
	if n >= tooWide {
		return abbreviate(float64(n))
	}
	return strconv.Itoa(n)
}

// ratio formats a speed-up, such as "1.25×". Zero is shown as noValue.
func ratio(x float64) string {
	if x == 0 {
		return noValue
	}
	return fmt.Sprintf("%.2f×", x)
}

// percent formats part/whole for CSS as a number from 0 to 100, without a percent sign.
func percent(part, whole float64) string {
	if share := 100 * part / whole; share > 0 {
		return fmt.Sprintf("%.1f", min(share, 100))
	}
	return "0"
}

// count formats a number with its noun, as in "1 shape" or "2 shapes".
func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return strconv.Itoa(n) + " " + noun
}

// sanitize prepares a string from an input or a database for the page. It truncates a long string, and replaces
// control characters with spaces, including those that would reverse the direction of the text around the string.
// HTML escaping is left to the template.
func sanitize(s string) string {
	if runes := []rune(s); len(runes) > maxTextLength {
		s = string(runes[:maxTextLength]) + "…"
	}
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r) {
			return ' '
		}
		return r
	}, s)
}
