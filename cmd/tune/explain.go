package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
)

func explainCommand(c console) *cobra.Command {
	var (
		db     string
		keys   []string
		asJSON bool
	)
	cmd := &cobra.Command{
		Use:   "explain SHAPE...",
		Short: "Print a shape's whole race, with who was left out and why",
		Long: "Print a shape's whole race, with who was left out and why.\n\n" +
			"A shape is a key as 'tune list' prints it. A bare MxNxK matches every shape of that size.",
		RunE: func(_ *cobra.Command, args []string) error {
			keys = append(args, keys...)
			if len(keys) == 0 {
				return usagef("there is nothing to explain: give a shape, such as 16x4096x4096")
			}
			decisions, err := readDecisions(db)
			if err != nil {
				return err
			}
			if decisions, err = matching(decisions, keys); err != nil {
				return err
			}
			if asJSON {
				return printJSON(c.out, decisions...)
			}
			return explain(c, decisions)
		},
	}
	shapeFlag(cmd, &keys)
	dbFlag(cmd, &db)
	jsonFlag(cmd, &asJSON)
	return cmd
}

func matching(decisions []cache.Decision, keys []string) ([]cache.Decision, error) {
	var matched []cache.Decision
	for _, key := range keys {
		shape, err := gemm.Parse(key)
		if err != nil {
			return nil, usageError{err}
		}
		before, bare := len(matched), !strings.Contains(key, ":")
		for _, d := range decisions {
			if d.Shape == shape.Canonical() || bare && d.Shape.M == shape.M && d.Shape.N == shape.N && d.Shape.K == shape.K {
				matched = append(matched, d)
			}
		}
		if len(matched) == before {
			return nil, fmt.Errorf("the database has no decision for %s: 'tune run --shape %[1]s' makes one", key)
		}
	}
	return matched, nil
}

func explain(c console, decisions []cache.Decision) error {
	for i, d := range decisions {
		if i > 0 {
			fmt.Fprintln(c.out)
		}
		var families []string
		for _, name := range slices.Sorted(maps.Keys(d.Families)) {
			families = append(families, name+" "+d.Families[name])
		}
		fmt.Fprintf(c.out, "%v on %s\nRaced %s in %.2f s: %s\nFamilies: %s\n\n", title(d), d.Device,
			d.Date.Format(time.RFC3339), d.Seconds, describeMethod(d), strings.Join(families, ", "))

		rows := [][]string{{"CANDIDATE", "OUTCOME", "µs", "SPREAD", "SAMPLES", "NOTE"}}
		for place, e := range d.Entrants {
			rows = append(rows, []string{
				e.FullName(), string(e.Outcome), figure("%.2f", e.Micros), figure("%.2f", e.Spread),
				figure("%.0f", float64(e.Samples)), remark(d, place),
			})
		}
		if err := printTable(c.out, rows); err != nil {
			return err
		}
	}
	return nil
}

func describeMethod(d cache.Decision) string {
	m := d.Method
	text := m.Effort + " effort"
	if !strings.HasPrefix(d.Device, device.Host+"/") { // the host has one way of timing
		text += map[bool]string{false: ", cold cache", true: ", warm cache"}[m.WarmCache]
		text += map[bool]string{false: ", a kernel between launches", true: ", back to back"}[m.BackToBack]
	}
	if m.CutShortAt != 0 {
		text += fmt.Sprintf(", cut short by a budget of %v", m.CutShortAt)
	}
	return text
}

func remark(d cache.Decision, place int) string {
	e, winner := d.Entrants[place], d.Winner()
	var parts []string
	if place == 0 {
		parts = append(parts, "winner")
	} else if e.Timed() && e.Outcome == winner.Outcome && e.Micros <= winner.Micros {
		parts = append(parts, "tied with the winner")
	}
	if e.Default {
		parts = append(parts, "default")
	}
	if e.Reason != "" {
		parts = append(parts, e.Reason)
	}
	return strings.Join(parts, ", ")
}
