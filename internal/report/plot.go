package report

import (
	"cmp"
	"math"
	"slices"
)

// A mark covers about one cell of this size, in percent of the plot's width and height.
const (
	cellWidth  = 1.5
	cellHeight = 3
)

// plot is a scatter plot, ready for the template. Its coordinates are percentages from the top left corner, so that
// it can stretch to any width while its text keeps its size.
type plot struct {
	X, Y           axis
	XTicks, YTicks []tick
	Marks          []mark // in drawing order, so the last is on top
	Lines          []line
	// Families are the names of the families that have a mark, for the legend.
	Families []string
	// Hidden counts the shapes that are not drawn, because other marks would cover them.
	Hidden int
}

// tick is a labelled grid line.
type tick struct {
	At    float64
	Label string
}

// line is a dashed guide line, such as a part of a roof.
type line struct{ X1, Y1, X2, Y2 float64 }

// mark is the symbol of one shape. Its coordinates are in the axes' units until [plot.addMarks] converts them.
type mark struct {
	*pageRow
	X, Y float64
	// StemY is where a vertical line to the mark starts, or zero if the mark has no such stem.
	StemY float64
}

// stemStart returns StemY, or Y for a mark without a stem.
func (m mark) stemStart() float64 { return cmp.Or(m.StemY, m.Y) }

// scatter returns a plot of the marks, which are given in the axes' units and with the most important first.
// The Y axis also covers the values in includeY. The result is nil if none of the marks can be drawn.
func scatter(xTitle, yTitle string, marks []mark, includeY ...float64) *plot {
	marks = slices.DeleteFunc(marks, func(m mark) bool {
		return !plottable(m.X) || !plottable(m.Y) || !plottable(m.stemStart())
	})
	if len(marks) == 0 {
		return nil
	}

	var xs []float64
	ys := slices.Clone(includeY)
	for _, m := range marks {
		xs = append(xs, m.X)
		ys = append(ys, m.Y, m.stemStart())
	}
	p := &plot{
		X: newAxis(xTitle, slices.Min(xs), slices.Max(xs)),
		Y: newAxis(yTitle, slices.Min(ys), slices.Max(ys)),
	}

	for _, x := range p.X.ticks() {
		p.XTicks = append(p.XTicks, tick{At: p.fromLeft(x), Label: abbreviate(x)})
	}
	for _, y := range p.Y.ticks() {
		p.YTicks = append(p.YTicks, tick{At: p.fromTop(y), Label: abbreviate(y)})
	}
	p.addMarks(marks)
	return p
}

// fromLeft converts a value on the X axis to a percentage from the left edge.
func (p *plot) fromLeft(x float64) float64 { return roundToTenth(p.X.position(x)) }

// fromTop converts a value on the Y axis to a percentage from the top edge.
func (p *plot) fromTop(y float64) float64 { return roundToTenth(100 - p.Y.position(y)) }

func roundToTenth(x float64) float64 { return math.Round(10*x) / 10 }

// addMarks converts marks to the plot's coordinates, and adds them. It leaves out a mark whose cell already has one,
// unless the mark links to a race on the page. That bounds the size of the plot's HTML.
func (p *plot) addMarks(marks []mark) {
	type cell struct{ column, row int }
	occupied := map[cell]bool{}

	for _, m := range marks {
		m.X = p.fromLeft(m.X)
		m.Y = p.fromTop(m.Y)
		if m.StemY != 0 {
			m.StemY = p.fromTop(m.StemY)
		}

		at := cell{column: int(m.X / cellWidth), row: int(m.Y / cellHeight)}
		if occupied[at] && m.Anchor == "" {
			p.Hidden++
			continue
		}
		occupied[at] = true
		p.Marks = append(p.Marks, m)
		p.Families = append(p.Families, m.Family())
	}

	slices.Reverse(p.Marks) // draw the most important mark last, on top of the others
	slices.Sort(p.Families)
	p.Families = slices.Compact(p.Families)
}

// xRange returns the values of the X axis at the plot's left and right edges.
func (p *plot) xRange() (left, right float64) {
	return math.Pow(10, p.X.logLow), math.Pow(10, p.X.logHigh)
}

// addLine adds a guide line between two points, which are given in the axes' units.
func (p *plot) addLine(x1, y1, x2, y2 float64) {
	p.Lines = append(p.Lines, line{X1: p.fromLeft(x1), Y1: p.fromTop(y1), X2: p.fromLeft(x2), Y2: p.fromTop(y2)})
}
