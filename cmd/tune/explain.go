package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/gemmtune/gemmtune/autotune"
	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/lookup"
	"github.com/gemmtune/gemmtune/internal/store"
)

func explainCommand(c console) *cobra.Command {
	var (
		options autotune.Options
		keys    []string
		asJSON  bool
	)
	cmd := &cobra.Command{
		Use:     "explain SHAPE...",
		Short:   "Print a shape's whole race, with who was left out and why",
		Example: "  tune explain 16x4096x4096\n  tune explain 16x4096x4096:f16:nt --json",
		Long: "Print a shape's whole race, with who was left out and why.\n\n" +
			"A shape is a key as 'tune list' prints it. A bare MxNxK matches every shape of that size.\n" +
			"It also says why a decision would miss for a program with the effort and the other options given.",
		RunE: func(_ *cobra.Command, args []string) error {
			keys = append(args, keys...)
			if len(keys) == 0 {
				return usagef("there is nothing to explain: give a shape, such as 16x4096x4096")
			}
			if _, err := existingPath(options.DB); err != nil && options.DB != "" {
				return err
			}
			decisions, err := racesOf(c, options, keys)
			if len(decisions) == 0 && !options.NoShipped { // another GPU's are better than none
				options.NoShipped, options.ReadOnlyFS = true, []fs.FS{store.Shipped("")}
				decisions, err = racesOf(c, options, keys)
			}
			if len(decisions) == 0 {
				return err
			}
			if asJSON {
				return errors.Join(err, printJSON(c.out, decisions...))
			}
			return errors.Join(err, explain(c, decisions))
		},
	}
	shapeFlag(cmd, &keys)
	layerFlags(cmd, &options)
	deviceFlags(cmd, &options)
	methodFlags(cmd, &options)
	jsonFlag(cmd, &asJSON)
	return cmd
}

// racesOf returns the decisions that match some keys. With an error, it returns those that it could read.
func racesOf(c console, o autotune.Options, keys []string) ([]autotune.Stored, error) {
	decisions, unread := survey(c, o)
	if len(decisions) == 0 && unread != nil {
		return nil, unread
	}
	decisions, err := matching(c, decisions, keys)
	return decisions, cmp.Or(err, unread)
}

// survey returns the decisions of all the databases, and what the device here would say to each.
// With an error, it returns those that it could read.
func survey(c console, o autotune.Options) ([]autotune.Stored, error) {
	quiet := console{log: io.Discard}
	engine, err := openEngine(quiet, o)
	if err != nil && o.Device == "" && !errors.Is(err, autotune.ErrInvalidOptions) {
		c.notef("The GPU cannot be opened, so the host stands in for it: %v", err)
		o.Device = device.Host
		engine, err = openEngine(quiet, o)
	}
	if err != nil {
		return nil, err
	}
	decisions, err := engine.Decisions()
	return decisions, errors.Join(engine.DatabaseError(), err, engine.Close())
}

// shapeTest returns the test of a key. A bare MxNxK names every shape of that size.
func shapeTest(key string) (test, error) {
	shape, err := gemm.Parse(key)
	if err != nil {
		return nil, usageError{err}
	}
	return func(d cache.Decision) bool {
		return d.Shape == shape.Canonical() || !strings.Contains(key, ":") && d.Shape.M == shape.M && d.Shape.N == shape.N && d.Shape.K == shape.K
	}, nil
}

// matching returns the decisions for some keys, or else those that could lend to them.
func matching(c console, decisions []autotune.Stored, keys []string) (matched []autotune.Stored, err error) {
	for _, key := range keys {
		names, err := shapeTest(key)
		if err != nil {
			return nil, err
		}
		found := slices.DeleteFunc(slices.Clone(decisions), func(d autotune.Stored) bool { return !names(d.Decision) })
		if shape, _ := gemm.Parse(key); len(found) == 0 {
			if found = slices.DeleteFunc(slices.Clone(decisions), func(d autotune.Stored) bool { return !lookup.Lends(d.Shape, shape.Canonical()) }); len(found) == 0 {
				return nil, fmt.Errorf("the databases have no decision for %s: 'tune run --shape %[1]s' makes one", key)
			}
			c.notef("%s has no decision of its own, and can borrow what follows.", key)
		}
		matched = append(matched, found...)
	}
	return matched, nil
}

func explain(c console, decisions []autotune.Stored) error {
	for i, stored := range decisions {
		d := stored.Decision
		if i > 0 {
			fmt.Fprintln(c.out)
		}
		var families []string
		for _, name := range slices.Sorted(maps.Keys(d.Families)) {
			families = append(families, name+"="+d.Families[name])
		}
		fmt.Fprintf(c.out, "%v on %s\nRaced %s in %.2f s: %s\nFamilies: %s\nFrom %s\n", title(d), d.Device,
			d.Date.Format(time.RFC3339), d.Seconds, describeMethod(d), strings.Join(families, ", "), stored.Database)
		if stored.Objection != "" {
			fmt.Fprintf(c.out, "A miss here, because %s.\n", stored.Objection)
		}
		fmt.Fprintln(c.out)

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
