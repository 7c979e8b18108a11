package main

import (
	"fmt"
	"strconv"

	"github.com/gemmtune/gemmtune/internal/bench"
)

// summaries returns the tables that follow the shapes' rows, each after a blank line. A speed-up over gemmtune's own
// default is not one over cuBLASLt, so the two kinds are never averaged together.
func summaries(timings []timing) (rows [][]string) {
	groupOf := func(t timing) string { return t.Group }
	grouped := filter(timings, func(t timing) bool { return t.OwnDefault != "" })

	if len(grouped) < len(timings) {
		rows = append(rows, nil, []string{"GROUP", "SHAPES", "OVER DEFAULT", "OVER BEST LISTED", "WORST", "MOST NOISE"})
		for group, members := range groupsThenAll(timings, groupOf) {
			rows = append(rows, baselineSummary(group, members))
		}
	}

	if len(grouped) > 0 {
		rows = append(rows, nil, []string{"GROUP", "GROUPED SHAPES", "OVER OWN DEFAULT", "OF FLOOR", "WORST", "MOST NOISE"})
		for group, members := range groupsThenAll(grouped, groupOf) {
			ofFloor := formatPercent(geometricMean(members, bench.Result.ShareOfFloor))
			rows = append(rows, summaryRow(group, strconv.Itoa(len(members)), members, ofFloor))
		}
	}
	return rows
}

// baselineSummary returns the table row that sums up those shapes of a group that have a baseline.
func baselineSummary(group string, all []timing) []string {
	members := filter(all, func(t timing) bool { return t.DefaultMissing == "" })
	count := strconv.Itoa(len(members))
	if len(members) < len(all) {
		count += fmt.Sprintf(" of %d", len(all))
	}
	if len(members) == 0 {
		return []string{group, count, "-", "-", "-", "-"}
	}
	return summaryRow(group, count, members, formatRatio(geometricMean(members, bench.Result.SpeedUpOverBest)))
}

// summaryRow returns a row of either summary. They differ in the figure that follows the mean speed-up.
func summaryRow(group, count string, members []timing, secondFigure string) []string {
	worstSpeedUp := members[0].SpeedUp
	mostNoise := 0.0
	for _, t := range members {
		worstSpeedUp = min(worstSpeedUp, t.SpeedUp)
		mostNoise = max(mostNoise, t.Noise)
	}
	speedUp := geometricMean(members, bench.Result.SpeedUp)
	return []string{group, count, formatRatio(speedUp), secondFigure, formatRatio(worstSpeedUp), formatPercent(mostNoise)}
}

func geometricMean(timings []timing, metric func(bench.Result) float64) float64 {
	var results []bench.Result
	for _, t := range timings {
		results = append(results, t.result)
	}
	return bench.GeometricMean(results, metric)
}
