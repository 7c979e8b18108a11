package main

import (
	"cmp"
	"slices"

	"github.com/spf13/cobra"

	"github.com/gemmtune/gemmtune/cache"
)

func listCommand(c console) *cobra.Command {
	var db string
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "list",
		Short: "Print the decisions in a database",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			decisions, err := readDecisions(db)
			if err != nil {
				return err
			}
			return list(c, decisions, asJSON)
		},
	}
	dbFlag(cmd, &db)
	jsonFlag(cmd, &asJSON)
	return cmd
}

func list(c console, decisions []cache.Decision, asJSON bool) error {
	if len(decisions) == 0 {
		c.notef("The database has no decisions yet: 'tune run' makes them.")
		return nil
	}
	slices.SortStableFunc(decisions, func(a, b cache.Decision) int {
		return cmp.Or(cmp.Compare(a.Device, b.Device), a.Shape.M-b.Shape.M, a.Shape.N-b.Shape.N, a.Shape.K-b.Shape.K)
	})
	var choices []choice
	rows := [][]string{slices.Concat([]string{"DEVICE", "SHAPE", "WINNER"}, figureHeads)}
	for _, d := range decisions {
		row := choiceOf(d.Shape, d, d.Winner())
		choices, rows = append(choices, row), append(rows, append([]string{row.Device, title(d), row.Winner}, row.figures()...))
	}
	if asJSON {
		return printJSON(c.out, choices...)
	}
	return printTable(c.out, rows)
}
