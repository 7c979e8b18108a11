package report

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/gemmtune/gemmtune/internal/candidates/registry"
)

// appearance returns the fill and the outline that a page defines for a style. It fails the test if either is missing.
func appearance(t *testing.T, html string, s style) (fill, outline string) {
	t.Helper()
	find := func(pattern string, n int) string {
		t.Helper()
		pattern = fmt.Sprintf(pattern, n)
		match := regexp.MustCompile(pattern).FindStringSubmatch(html)
		if match == nil {
			t.Fatalf("the page does not define the style %+v: nothing matches %s", s, pattern)
		}
		return match[1]
	}
	return find(`\.c%d \{ fill: (.+?); \}`, s.Colour), find(`id="s%d" (.+?)/>`, s.Symbol)
}

func TestTheFirstSixRowsOfTheRegistryKeepTheirAppearance(t *testing.T) {
	html := render(t, reportOf(nil, fourRaces...))
	for row, want := range []struct{ fill, outline string }{
		{"var(--blue)", `r="4.8"`},                             // a circle
		{"#e69f00", `d="M-4.4-4.4h8.8v8.8h-8.8z"`},             // a square
		{"#009e73", `d="M0-6.2 6 4.6H-6z"`},                    // a triangle that points up
		{"#d55e00", `d="M0-6.4 6.4 0 0 6.4-6.4 0z"`},           // a diamond
		{"#cc79a7", `d="M0 6.2 6-4.6H-6z"`},                    // a triangle that points down
		{"var(--blue)", `d="M-2-6h4v4h4v4H2v4h-4V2h-4v-4h4z"`}, // a cross
	} {
		fill, outline := appearance(t, html, builtInStyle(row))
		if fill != want.fill || outline != want.outline {
			t.Errorf("row %d has the fill %s and the outline %s, want %+v", row, fill, outline, want)
		}
	}
}

func TestAnyNumberOfFamiliesIsDrawnAndTheFirstThirtyAllDiffer(t *testing.T) {
	const families, distinct = 100, 30
	html := render(t, reportOf(nil, fourRaces...))
	callerFill, callerOutline := appearance(t, html, callerStyle)

	firstRowWith := map[string]int{}
	for row := range families {
		fill, outline := appearance(t, html, builtInStyle(row))
		if fill == callerFill || outline == callerOutline {
			t.Errorf("row %d has the colour or the symbol of a caller's family", row)
		}
		if row >= distinct {
			continue
		}
		if earlier, repeated := firstRowWith[fill+outline]; repeated {
			t.Errorf("rows %d and %d look the same", earlier, row)
		}
		firstRowWith[fill+outline] = row
	}
}

func TestAWinnerIsDrawnInItsFamilysStyle(t *testing.T) {
	styles := map[string]style{"mine": callerStyle}
	for row, family := range registry.Names() {
		styles[family] = builtInStyle(row)
	}

	for family, s := range styles {
		use := fmt.Sprintf(`<use class="c%d" href="#s%d" `, s.Colour, s.Symbol)
		legendKey := use + `x="7" y="7"/></svg>` + family
		html := render(t, reportOf(nil, decision(shape(8, 8, 8), family, 2, 1)), legendKey)
		if got, want := strings.Count(html, use), strings.Count(html, "<use "); got != want {
			t.Errorf("%s: %d of the page's %d symbols have the style %+v", family, got, want, s)
		}
	}
}
