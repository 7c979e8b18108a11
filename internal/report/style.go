package report

import (
	"slices"

	"github.com/gemmtune/gemmtune/internal/candidates/registry"
)

// The built-in families cycle through this many colours and symbols, which are numbered from 1. The two counts have
// no common factor, so every pair of a colour and a symbol is used before any pair repeats.
const (
	builtInColours = 5
	builtInSymbols = 6
)

// style is how a family is drawn in the plots and their legends.
type style struct {
	Colour int // the N of a class .cN in page.css
	Symbol int // the N of an outline #sN in page.html
}

// callerStyle is shared by all the families that callers add. No built-in family has its colour or its symbol.
var callerStyle = style{Colour: 0, Symbol: 0}

// familyStyle returns a family's style. A built-in family has the same style on every page.
func familyStyle(family string) style {
	row := slices.Index(registry.Names(), family)
	if row < 0 {
		return callerStyle
	}
	return builtInStyle(row)
}

// builtInStyle returns the style of the family in a row of the registry, counting from 0.
func builtInStyle(row int) style {
	return style{Colour: 1 + row%builtInColours, Symbol: 1 + row%builtInSymbols}
}
