package report

import "slices"

// SpeedUpPlot plots each shape's speed-up against its baseline's time, with a guide line at a speed-up of 1.
// It returns nil if no shape has a timed baseline.
func (p page) SpeedUpPlot() *plot {
	const noSpeedUp = 1

	var marks []mark
	for _, row := range p.rows {
		marks = append(marks, mark{pageRow: row, X: row.Before, Y: row.SpeedUp()})
	}

	chart := scatter("The baseline's time for one launch (µs)", "Speed-up over the baseline (×)", marks, noSpeedUp)
	if chart != nil {
		left, right := chart.xRange()
		chart.addLine(left, noSpeedUp, right, noSpeedUp)
	}
	return chart
}

// WinnersPlot shows which family wins at which sizes. Its axes are M and the number of elements in B, which in a
// linear layer are the numbers of tokens and of weights.
func (p page) WinnersPlot() *plot {
	var marks []mark
	for _, row := range p.rows {
		elementsOfB := float64(row.Shape.N) * float64(row.Shape.K)
		marks = append(marks, mark{pageRow: row, X: float64(row.Shape.M), Y: elementsOfB})
	}
	return scatter("M (rows of C)", "N × K (elements of B)", marks)
}

// HasGroupedShapes reports whether the plots need to say how they count a grouped shape's experts.
func (p page) HasGroupedShapes() bool {
	return slices.ContainsFunc(p.Rows, func(r Row) bool { return r.Shape.Groups > 0 })
}

// roofline is a roof, with the plot of the shapes under it.
type roofline struct {
	roof
	Plot *plot
}

// Rooflines returns a roofline plot for each group of types that has a shape to draw.
func (p page) Rooflines() []roofline {
	var rooflines []roofline
	for _, r := range roofs(p.Rows) {
		chart := scatter("Arithmetic intensity (FLOP/byte)", "Rate (FLOP/s)", p.marksUnder(r))
		if chart == nil {
			continue
		}

		// The roof rises up to the ridge, and is flat after it. A ridge outside the plot is moved to the plot's edge.
		left, right := chart.xRange()
		ridge := min(max(r.ridge(), left), right)
		chart.addLine(left, r.at(left), ridge, r.at(ridge))
		chart.addLine(ridge, r.at(ridge), right, r.at(right))
		rooflines = append(rooflines, roofline{roof: r, Plot: chart})
	}
	return rooflines
}

// marksUnder returns a mark at the winner's rate for each shape of a roof's types. If the baseline is slower than the
// winner, the mark has a stem that rises from the baseline's rate.
func (p page) marksUnder(r roof) []mark {
	var marks []mark
	for _, row := range p.rows {
		if typeGroup(row.Shape.Type) != r.Types {
			continue
		}

		flops := row.Shape.FLOPs()
		m := mark{pageRow: row, X: intensity(row.Shape), Y: perSecond(flops, row.After)}
		if row.Before > row.After {
			m.StemY = perSecond(flops, row.Before)
		}
		marks = append(marks, m)
	}
	return marks
}
