package main

import (
	"cmp"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/gemmtune/gemmtune/cache"
)

func listCommand(c console) *cobra.Command {
	var db string
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "Print the decisions in a database",
		Example: "  tune list --db h100.db",
		Args:    cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			decisions, err := readDecisions(db)
			if err != nil {
				return err
			} else if len(decisions) == 0 {
				c.notef("The database has no decisions yet: 'tune run' makes them.")
			}
			return list(c, decisions, asJSON)
		},
	}
	dbFlag(cmd, &db)
	jsonFlag(cmd, &asJSON)
	return cmd
}

func readDecisions(flag string) ([]cache.Decision, error) {
	db, err := readDB(flag)
	if err != nil {
		return nil, err
	}
	return db.All()
}

func list(c console, decisions []cache.Decision, asJSON bool) error {
	if len(decisions) == 0 {
		return nil
	}
	slices.SortStableFunc(decisions, func(a, b cache.Decision) int {
		return cmp.Or(cmp.Compare(a.Device, b.Device), a.Shape.M-b.Shape.M, a.Shape.N-b.Shape.N, a.Shape.K-b.Shape.K)
	})
	var choices []choice
	rows := [][]string{slices.Concat([]string{"DEVICE", "SHAPE", "WINNER"}, figureHeads, []string{"CUBLASLT", "DATE"})}
	for _, d := range decisions {
		row := choiceOf(d.Shape, d, d.Winner())
		made := []string{cmp.Or(d.Families["cublaslt"], "-"), d.Date.Format(time.DateOnly)}
		choices, rows = append(choices, row), append(rows, slices.Concat([]string{row.Device, title(d), row.Winner}, row.figures(), made))
	}
	if asJSON {
		return printJSON(c.out, choices...)
	}
	return printTable(c.out, rows)
}
