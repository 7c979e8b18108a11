package main

import (
	"context"
	"slices"

	"github.com/spf13/cobra"

	"github.com/gemmtune/gemmtune/internal/store"
)

const mergeHelp = `Merge databases into one. This needs no GPU.

Each IN is a database, or a folder of databases. If OUT exists, its decisions are merged in too.
Where two decisions conflict, the more thoroughly tuned one is kept, and then the newer. The result
does not depend on the order of the inputs, and OUT is replaced atomically.`

const mergeExample = `  # Combine the databases of a job that was split with 'tune run --shard'.
  tune merge shard-*.db -o all.db`

func mergeCommand(c console) *cobra.Command {
	var output string
	cmd := &cobra.Command{
		Use:     "merge IN... -o OUT",
		Short:   "Merge databases into one",
		Long:    mergeHelp,
		Example: mergeExample,
		Args:    cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, paths []string) error {
			return mergeDatabases(cmd.Context(), c, paths, output)
		},
	}
	outputDBFlag(cmd, &output)
	return cmd
}

func mergeDatabases(ctx context.Context, c console, paths []string, output string) error {
	if output == "" {
		return usagef("the output file is missing: give -o OUT")
	}
	if slices.Contains(paths, "") { // readDB would take it for the default database
		return usagef("the name of a database to merge is empty")
	}

	var databases []*store.DB
	for _, path := range paths {
		db, err := readDB(path)
		if err != nil {
			return err
		}
		databases = append(databases, db)
	}

	var merged *store.DB
	err := store.Rewrite(ctx, output, func(old *store.DB) (*store.DB, error) {
		var err error
		merged, err = store.Merge(append(databases, old)...)
		return merged, err
	})
	if err != nil {
		return err
	}
	return noteWritten(c, output, merged)
}
