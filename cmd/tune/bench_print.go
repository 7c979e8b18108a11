package main

import (
	"cmp"
	"fmt"
	"iter"
	"time"

	"github.com/gemmtune/gemmtune/autotune"
	"github.com/gemmtune/gemmtune/internal/bench"
	"github.com/gemmtune/gemmtune/internal/workload"
)

// timing is one row of the output of 'tune bench'.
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
	DefaultPadding  string  `json:"default_padding,omitempty"`
	DefaultMissing  string  `json:"default_missing,omitempty"`
	OwnDefault      string  `json:"own_default,omitempty"`

	result bench.Result // for the summary of the row's group
}

// replayed is one row of the output of 'tune bench --replay'.
type replayed struct {
	Group string `json:"group"`
	Mode  string `json:"mode"`
	comparison
	// These count the shapes that were padded for the baseline, and those that were left out for lack of one.
	PaddedShapes  int `json:"padded_shapes,omitempty"`
	SkippedShapes int `json:"skipped_shapes,omitempty"`
	// OwnDefaultShapes counts the shapes for which the default workload ran gemmtune's own default.
	OwnDefaultShapes int `json:"own_default_shapes,omitempty"`
}

// comparison holds the fields that compare the tuned kernels with the default, in both kinds of row.
type comparison struct {
	Micros    float64 `json:"us"`
	DefaultUS float64 `json:"default_us"`
	SpeedUp   float64 `json:"speedup"`
	Noise     float64 `json:"noise"`
}

func newComparison(r bench.Result) comparison {
	return comparison{Micros: micros(r.Plan), DefaultUS: micros(r.Default), SpeedUp: r.SpeedUp(), Noise: r.Noise()}
}

func newTiming(item workload.Item, plan *autotune.Plan, r bench.Result) timing {
	row := timing{
		Name:            item.Name,
		Group:           item.Group,
		shapeFields:     fieldsOf(item.Shape),
		Winner:          plan.Winner(),
		Source:          string(plan.Source()),
		comparison:      newComparison(r),
		HeuristicBestUS: micros(r.HeuristicBest),
		FloorUS:         micros(r.Floor),
		TuneSeconds:     plan.Decision().Seconds,
		DefaultPadding:  r.Baseline.Padding,
		OwnDefault:      r.Baseline.OwnDefault,
		result:          r,
	}
	if r.DefaultInexact != nil {
		row.DefaultInexact = r.DefaultInexact.Error()
	}
	if r.Baseline.Missing != nil {
		row.DefaultMissing = r.Baseline.Missing.Error()
	}
	return row
}

// newReplays returns a row for each way in which a group was timed.
func newReplays(group string, r bench.ReplayResult) []replayed {
	row := replayed{Group: group}
	for _, notes := range r.Baselines {
		if notes.Padding != "" {
			row.PaddedShapes++
		}
		if notes.OwnDefault != "" {
			row.OwnDefaultShapes++
		} else if notes.Missing != nil {
			row.SkippedShapes++
		}
	}

	var rows []replayed
	add := func(mode string, times bench.Result) {
		if times.Plan != 0 { // the host device has no graphs, and a group may have no baseline
			row.Mode, row.comparison = mode, newComparison(times)
			rows = append(rows, row)
		}
	}
	add("eager", r.Eager)
	add("graph", r.Graph)
	return rows
}

// baselineNote says how the baseline was padded, what took its place, or why there is none. It returns "" if the
// baseline ran the shape as it is.
func baselineNote(notes bench.BaselineNotes) string {
	switch {
	case notes.OwnDefault != "":
		return "DEFAULT is gemmtune's own, " + notes.OwnDefault
	case notes.Missing != nil:
		return notes.Missing.Error()
	case notes.Padding != "":
		return "for cuBLASLt, " + notes.Padding
	}
	return ""
}

// printTimings prints one row for each shape. A table ends with a summary of each group.
func printTimings(c console, timings []timing, asJSON bool) error {
	if len(timings) == 0 {
		return nil
	}
	if asJSON {
		return printJSON(c.out, timings...)
	}

	rows := [][]string{{"SHAPE", "µs", "DEFAULT", "BEST LISTED", "FLOOR", "SPEED-UP", "NOISE", "WINNER"}}
	for _, t := range timings {
		speedUp, noise := formatRatio(t.SpeedUp), formatPercent(t.Noise)
		if t.DefaultUS == 0 {
			speedUp, noise = "-", "-"
		}
		winner := t.Winner
		if note := baselineNote(t.result.Baseline); note != "" {
			winner += " (" + note + ")"
		}
		rows = append(rows, []string{
			cmp.Or(t.Name, t.Shape),
			formatMicros(t.Micros),
			formatMicros(t.DefaultUS),
			formatMicros(t.HeuristicBestUS),
			formatMicros(t.FloorUS),
			speedUp,
			noise,
			winner,
		})
	}

	return printTable(c.out, append(rows, summaries(timings)...))
}

func printReplays(c console, replays []replayed, asJSON bool) error {
	if len(replays) == 0 {
		return nil
	}
	if asJSON {
		return printJSON(c.out, replays...)
	}

	rows := [][]string{{"GROUP", "MODE", "µs", "DEFAULT", "SPEED-UP", "NOISE"}}
	for _, r := range replays {
		rows = append(rows, []string{
			r.Group,
			r.Mode,
			formatMicros(r.Micros),
			formatMicros(r.DefaultUS),
			formatRatio(r.SpeedUp),
			formatPercent(r.Noise),
		})
	}
	return printTable(c.out, rows)
}

// groupsThenAll yields the rows of each named group, and then every row as the group "all". If one named group
// holds every row, "all" would only repeat it, and is left out.
func groupsThenAll[T any](rows []T, groupOf func(T) string) iter.Seq2[string, []T] {
	return func(yield func(string, []T) bool) {
		for group, members := range groupBy(rows, groupOf) {
			if group == "" {
				continue
			}
			if !yield(group, members) || len(members) == len(rows) {
				return
			}
		}
		yield("all", rows)
	}
}

func micros(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }

func formatMicros(us float64) string        { return numberOrDash("%.1f", us) }
func formatRatio(ratio float64) string      { return fmt.Sprintf("%.3f×", ratio) }
func formatPercent(fraction float64) string { return fmt.Sprintf("%.1f%%", 100*fraction) }
