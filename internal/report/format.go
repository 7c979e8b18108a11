package report

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/gemmtune/gemmtune/internal/candidates/roster"
)

// maxText is the most characters of any one name or reason.
const maxText = 300

// scaled rounds to three digits, and moves on to the next unit at each thousand.
func scaled(x float64, units ...string) (float64, string) {
	x, _ = strconv.ParseFloat(fmt.Sprintf("%.3g", x), 64)
	for ; math.Abs(x) >= 1000 && len(units) > 1; units = units[1:] {
		x /= 1000
	}
	return x, units[0]
}

// measure returns three digits and a unit, or a dash for nothing.
func measure(x float64, units ...string) string {
	if x == 0 {
		return "–"
	}
	x, unit := scaled(x, units...)
	decimals := min(max(2-math.Floor(math.Log10(math.Abs(x))), 0), 4)
	return fmt.Sprintf("%.*f\u00a0%s", int(decimals), x, unit)
}

func duration(micros float64) string { return measure(micros, "µs", "ms", "s") }

func rate(perSecond float64, of string) string {
	return measure(perSecond/1e6, "M"+of+"/s", "G"+of+"/s", "T"+of+"/s")
}

// short returns a tick's label, such as 2.5k.
func short(x float64) string {
	x, suffix := scaled(x, "", "k", "M", "G", "T", "P")
	return fmt.Sprintf("%.3g%s", x, suffix)
}

// tally returns a count in full, unless it is too wide for its column.
func tally(n int) string {
	if n >= 100_000 {
		return short(float64(n))
	}
	return strconv.Itoa(n)
}

func times(x float64) string {
	if x == 0 {
		return "–"
	}
	return fmt.Sprintf("%.2f×", x)
}

// percent returns a part of a whole as a length in CSS, without its sign.
func percent(part, whole float64) string {
	if share := 100 * part / whole; share > 0 {
		return fmt.Sprintf("%.1f", min(share, 100))
	}
	return "0"
}

// count returns "1 shape" or "2 shapes".
func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return strconv.Itoa(n) + " " + noun
}

// text keeps a string from outside short, and from turning the text around it. The template escapes it.
func text(s string) string {
	if runes := []rune(s); len(runes) > maxText {
		s = string(runes[:maxText]) + "…"
	}
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r) {
			return ' '
		}
		return r
	}, s)
}

// symbol numbers a family's colour and outline, the same on every page. Programs' own families share 0.
func symbol(family string) int {
	return slices.Index(roster.Names(), family) + 1
}
