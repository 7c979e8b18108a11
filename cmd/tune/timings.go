package main

import (
	"cmp"
	"fmt"
	"iter"
	"strconv"
	"time"

	"github.com/gemmtune/gemmtune/autotune"
	"github.com/gemmtune/gemmtune/internal/bench"
	"github.com/gemmtune/gemmtune/internal/workload"
)

// timing is a row of bench.
type timing struct {
	Name  string `json:"name"`
	Group string `json:"group"`
	shapeFields
	Winner string `json:"winner"`
	Source string `json:"source"`
	comparison
	HeuristicBestUS float64 `json:"heuristic_best_us"`
	FloorUS         float64 `json:"floor_us"`
	TuneSeconds     float64 `json:"tune_s"`
	DefaultInexact  string  `json:"default_inexact,omitempty"`

	result bench.Result
}

// replayed is a row of bench --replay.
type replayed struct {
	Group string `json:"group"`
	Mode  string `json:"mode"`
	comparison
}

type comparison struct {
	Micros    float64 `json:"us"`
	DefaultUS float64 `json:"default_us"`
	SpeedUp   float64 `json:"speedup"`
	Noise     float64 `json:"noise"`
}

func micros(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }

func comparisonOf(r bench.Result) comparison {
	return comparison{micros(r.Ours), micros(r.Default), r.SpeedUp(), r.Noise()}
}

func timingOf(item workload.Item, plan *autotune.Plan, r bench.Result) timing {
	t := timing{
		Name: item.Name, Group: item.Group, shapeFields: fieldsOf(item.Shape), Winner: plan.Winner(), Source: string(plan.Source()),
		comparison:      comparisonOf(r),
		HeuristicBestUS: micros(r.HeuristicBest), FloorUS: micros(r.Floor), TuneSeconds: plan.Decision().Seconds, result: r,
	}
	if r.Inexact != nil {
		t.DefaultInexact = r.Inexact.Error()
	}
	return t
}

func replayedOf(group, mode string, r bench.Result) replayed {
	return replayed{group, mode, comparisonOf(r)}
}

// groups yields the rows of each named group, and then "all", unless that is one of them.
func groups[T any](rows []T, groupOf func(T) string) iter.Seq2[string, []T] {
	return func(yield func(string, []T) bool) {
		for name, members := range groupBy(rows, groupOf) {
			if name != "" && (!yield(name, members) || len(members) == len(rows)) {
				return
			}
		}
		yield("all", rows)
	}
}

func times(x float64) string   { return fmt.Sprintf("%.3f×", x) }
func percent(x float64) string { return fmt.Sprintf("%.1f%%", 100*x) }

func printTimings(c console, timings []timing, asJSON bool) error {
	if asJSON || len(timings) == 0 {
		return printJSON(c.out, timings...)
	}
	rows := [][]string{{"SHAPE", "µs", "DEFAULT", "BEST LISTED", "FLOOR", "SPEED-UP", "NOISE", "WINNER"}}
	for _, t := range timings {
		row := []string{cmp.Or(t.Name, t.Shape)}
		for _, us := range []float64{t.Micros, t.DefaultUS, t.HeuristicBestUS, t.FloorUS} {
			row = append(row, figure("%.1f", us))
		}
		rows = append(rows, append(row, times(t.SpeedUp), percent(t.Noise), t.Winner))
	}
	rows = append(rows, nil, []string{"GROUP", "SHAPES", "OVER DEFAULT", "OVER BEST LISTED", "WORST", "MOST NOISE"})
	for name, members := range groups(timings, func(t timing) string { return t.Group }) {
		var results []bench.Result
		worst, noise := members[0].SpeedUp, 0.0
		for _, t := range members {
			results, worst, noise = append(results, t.result), min(worst, t.SpeedUp), max(noise, t.Noise)
		}
		rows = append(rows, []string{
			name, strconv.Itoa(len(members)), times(bench.GeometricMean(results, bench.Result.SpeedUp)),
			times(bench.GeometricMean(results, bench.Result.OverBest)), times(worst), percent(noise),
		})
	}
	return printTable(c.out, rows)
}

func printReplays(c console, replays []replayed, asJSON bool) error {
	if asJSON || len(replays) == 0 {
		return printJSON(c.out, replays...)
	}
	rows := [][]string{{"GROUP", "MODE", "µs", "DEFAULT", "SPEED-UP", "NOISE"}}
	for _, r := range replays {
		rows = append(rows, []string{r.Group, r.Mode, figure("%.1f", r.Micros), figure("%.1f", r.DefaultUS), times(r.SpeedUp), percent(r.Noise)})
	}
	return printTable(c.out, rows)
}
