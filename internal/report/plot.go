package report

import (
	"cmp"
	"math"
	"slices"
)

// A mark covers about a cell of this size, in percent of a plot.
const cellWidth, cellHeight = 1.5, 3

// plot is a scatter plot. Its places are percentages from the top left, so it takes any width and its text keeps its size.
type plot struct {
	X, Y           axis
	XTicks, YTicks []tick
	Marks          []mark
	Lines          []line
	// Families are those that have a mark, and Hidden counts the shapes that have none because others cover them.
	Families []string
	Hidden   int
}

type tick struct {
	At    float64
	Label string
}

type line struct{ X1, Y1, X2, Y2 float64 }

// mark is a shape at X and Y. It has a stem from the height Foot, unless that is zero.
type mark struct {
	*entry
	X, Y, Foot float64
}

// scatter plots marks that are given in the axes' units, the most important first. It returns nil if none can be drawn.
func scatter(xTitle, yTitle string, marks []mark, alsoY ...float64) *plot {
	marks = slices.DeleteFunc(marks, func(m mark) bool { return !plottable(m.X) || !plottable(m.Y) || !plottable(cmp.Or(m.Foot, m.Y)) })
	if len(marks) == 0 {
		return nil
	}
	xs, ys := []float64{}, alsoY
	for _, m := range marks {
		xs, ys = append(xs, m.X), append(ys, m.Y, cmp.Or(m.Foot, m.Y))
	}
	p := &plot{X: axisFor(xTitle, slices.Min(xs), slices.Max(xs)), Y: axisFor(yTitle, slices.Min(ys), slices.Max(ys))}
	for _, x := range p.X.ticks() {
		p.XTicks = append(p.XTicks, tick{p.across(x), short(x)})
	}
	for _, y := range p.Y.ticks() {
		p.YTicks = append(p.YTicks, tick{p.down(y), short(y)})
	}
	p.draw(marks)
	return p
}

func (p *plot) across(x float64) float64 { return math.Round(10*p.X.place(x)) / 10 }
func (p *plot) down(y float64) float64   { return math.Round(10*(100-p.Y.place(y))) / 10 }

// draw adds each shape whose race is on the page, and each other that has a cell to itself. That bounds the plot's size.
func (p *plot) draw(marks []mark) {
	taken := map[[2]int]bool{}
	for _, m := range marks {
		if m.X, m.Y = p.across(m.X), p.down(m.Y); m.Foot != 0 {
			m.Foot = p.down(m.Foot)
		}
		cell := [2]int{int(m.X / cellWidth), int(m.Y / cellHeight)}
		if taken[cell] && m.Anchor == "" {
			p.Hidden++
			continue
		}
		taken[cell], p.Marks, p.Families = true, append(p.Marks, m), append(p.Families, m.Family())
	}
	slices.Reverse(p.Marks) // since the last is drawn on top
	slices.Sort(p.Families)
	p.Families = slices.Compact(p.Families)
}

// ends returns the values at the left and right edges.
func (p *plot) ends() (left, right float64) { return math.Pow(10, p.X.low), math.Pow(10, p.X.high) }

// connect adds a line between two points that are given in the axes' units.
func (p *plot) connect(x1, y1, x2, y2 float64) {
	p.Lines = append(p.Lines, line{p.across(x1), p.down(y1), p.across(x2), p.down(y2)})
}
