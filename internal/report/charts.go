package report

// SpeedUps plots each shape's speed-up against its size in time, over a line at 1.
func (p page) SpeedUps() *plot {
	var marks []mark
	for _, e := range p.entries {
		marks = append(marks, mark{entry: e, X: e.Before, Y: e.SpeedUp()})
	}
	chart := scatter("The default's time for one launch (µs)", "Speed-up over the default (×)", marks, 1)
	if chart != nil {
		left, right := chart.ends()
		chart.connect(left, 1, right, 1)
	}
	return chart
}

// Territory plots the winners by M and the size of B, which in a linear layer are the tokens and the weights.
func (p page) Territory() *plot {
	var marks []mark
	for _, e := range p.entries {
		marks = append(marks, mark{entry: e, X: float64(e.Shape.M), Y: float64(e.Shape.N) * float64(e.Shape.K)})
	}
	return scatter("M (rows of C)", "N × K (elements of B)", marks)
}

type roofline struct {
	roof
	Plot *plot
}

// Rooflines plots the winners under each roof, on stems that rise from the defaults.
func (p page) Rooflines() (all []roofline) {
	for _, r := range roofs(p.Rows) {
		var marks []mark
		for _, e := range p.entries {
			if sameRate(e.Shape.Type) != r.Types {
				continue
			}
			m := mark{entry: e, X: intensity(e.Shape), Y: perSecond(e.Shape.FLOPs(), e.After)}
			if e.Before > e.After {
				m.Foot = perSecond(e.Shape.FLOPs(), e.Before)
			}
			marks = append(marks, m)
		}
		chart := scatter("Arithmetic intensity (FLOP/byte)", "Rate (FLOP/s)", marks)
		if chart == nil {
			continue
		}
		left, right := chart.ends()
		ridge := min(max(r.ridge(), left), right)
		chart.connect(left, r.at(left), ridge, r.at(ridge))
		chart.connect(ridge, r.at(ridge), right, r.at(right))
		all = append(all, roofline{r, chart})
	}
	return all
}
