package main

import (
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"strings"
	"text/tabwriter"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/gemm"
)

// shapeFields are how JSON rows give a shape.
type shapeFields struct {
	Shape string `json:"shape"`
	M     int    `json:"m"`
	N     int    `json:"n"`
	K     int    `json:"k"`
}

func fieldsOf(s gemm.Shape) shapeFields { return shapeFields{s.String(), s.M, s.N, s.K} }

// choice is a row of run or list. A figure that was not measured is zero.
type choice struct {
	Name string `json:"name,omitempty"`
	shapeFields
	Device    string            `json:"device"`
	Variant   string            `json:"variant,omitempty"`
	Winner    string            `json:"winner"`
	Source    string            `json:"source,omitempty"`
	Micros    float64           `json:"us"`
	TFLOPS    float64           `json:"tflops"`
	DefaultUS float64           `json:"default_us"`
	SpeedUp   float64           `json:"speedup"`
	Families  map[string]string `json:"families,omitempty"`
	Unsettled string            `json:"unsettled,omitempty"`
}

func choiceOf(shape gemm.Shape, d cache.Decision, winner cache.Entrant) choice {
	c := choice{shapeFields: fieldsOf(shape), Device: d.Device, Variant: d.Variant, Winner: winner.FullName(), Micros: winner.Micros, DefaultUS: d.Default().Micros}
	if c.Families = d.Families; c.Micros > 0 {
		c.TFLOPS, c.SpeedUp = shape.FLOPs()/c.Micros/1e6, c.DefaultUS/c.Micros
	}
	return c
}

func (c choice) figures() []string {
	return []string{figure("%.1f", c.Micros), figure("%.4g", c.TFLOPS), figure("%.2f×", c.SpeedUp)}
}

// title returns a decision's shape, and its variant if it has one.
func title(d cache.Decision) string {
	if d.Variant == "" {
		return d.Shape.String()
	}
	return fmt.Sprintf("%v (%s)", d.Shape, d.Variant)
}

var figureHeads = []string{"µs", "TFLOP/s", "SPEED-UP"}

// figure formats a measurement, or a dash for none.
func figure(format string, x float64) string {
	if x == 0 {
		return "-"
	}
	return fmt.Sprintf(format, x)
}

// printTable prints rows in aligned columns.
func printTable(w io.Writer, rows [][]string) error {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		fmt.Fprintln(table, strings.ReplaceAll(strings.Join(row, "\t"), "\n", "; "))
	}
	if err := table.Flush(); err != nil {
		return err
	}
	for line := range strings.Lines(text.String()) {
		if _, err := fmt.Fprintln(w, strings.TrimRight(line, " \n")); err != nil {
			return err
		}
	}
	return nil
}

func printJSON[T any](w io.Writer, rows ...T) error {
	encoder := json.NewEncoder(w)
	for _, row := range rows {
		if err := encoder.Encode(row); err != nil {
			return err
		}
	}
	return nil
}

// count returns "1 shape" or "2 shapes".
func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// groupBy yields the rows that share each key, in the order in which the keys first appear.
func groupBy[T any](rows []T, keyOf func(T) string) iter.Seq2[string, []T] {
	return func(yield func(string, []T) bool) {
		var keys []string
		members := map[string][]T{}
		for _, row := range rows {
			key := keyOf(row)
			if members[key] = append(members[key], row); len(members[key]) == 1 {
				keys = append(keys, key)
			}
		}
		for _, key := range keys {
			if !yield(key, members[key]) {
				return
			}
		}
	}
}
