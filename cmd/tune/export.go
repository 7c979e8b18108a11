package main

import (
	"fmt"
	"os"
	"reflect"
	"slices"

	"github.com/spf13/cobra"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/internal/lookup"
	"github.com/gemmtune/gemmtune/internal/store"
)

func outputFlag(cmd *cobra.Command, path *string) {
	cmd.Flags().StringVarP(path, "output", "o", "", "the `file` to write: bbolt, or JSON Lines if it ends in .jsonl")
}

func exportCommand(c console) *cobra.Command {
	var db, gpu, output string
	var force, brief bool
	cmd := &cobra.Command{
		Use:     "export -o OUT",
		Short:   "Write a compact copy of a database, to ship",
		Example: "  tune export --gpu H100 -o h100.db\n  tune export --db all.db -o all.jsonl",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if output == "" {
				return usagef("there is nowhere to export to: give -o")
			}
			chosen, err := decisionsFor(db, gpu)
			if err == nil && brief {
				chosen, err = chosen.Map(lookup.Brief)
			}
			if err != nil {
				return err
			}
			err = store.Rewrite(cmd.Context(), output, func(old *store.DB) (*store.DB, error) {
				lost, err := outranking(old, chosen)
				if lost > 0 && !force {
					err = usagef("%s has %s that the export lacks or falls short of: use 'tune merge', or --force", output, count(lost, "decision"))
				}
				return chosen, err
			})
			return reportWritten(c, output, chosen, err)
		},
	}
	dbFlag(cmd, &db)
	outputFlag(cmd, &output)
	gpuFlag(cmd, &gpu, "export only this GPU's decisions")
	cmd.Flags().BoolVar(&brief, "brief", false, "leave out the candidates that an engine has no use for")
	cmd.Flags().BoolVar(&force, "force", false, "replace OUT even if that loses decisions, or better ones")
	return cmd
}

func decisionsFor(path, gpu string) (*store.DB, error) {
	db, err := readDB(path)
	if err != nil {
		return nil, err
	}
	models := db.Devices()
	if gpu != "" || len(models) == 0 {
		if models, err = modelsNamed(db, gpu); err != nil {
			return nil, err
		}
	}
	return db.Select(func(d cache.Decision) bool { return slices.Contains(models, d.Device) })
}

// outranking counts the old decisions that a merge would keep, and a replacement would not.
func outranking(old, replacement *store.DB) (lost int, err error) {
	both, err := store.Merge(old, replacement)
	if err != nil {
		return 0, err
	}
	rest, err := both.Select(func(d cache.Decision) bool {
		same, _ := replacement.Get(d.Key) // the merge has read them all
		return !slices.ContainsFunc(same, func(other cache.Decision) bool { return reflect.DeepEqual(d, other) })
	})
	if err != nil {
		return 0, err
	}
	return rest.Len(), nil
}

func mergeCommand(c console) *cobra.Command {
	var output string
	cmd := &cobra.Command{
		Use:     "merge IN... -o OUT",
		Short:   "Join databases into one",
		Example: "  tune merge shard-*.db -o all.db",
		Long: "Join databases, or folders of them, into one. Whatever OUT holds already is kept.\n\n" +
			"The result does not depend on their order, and OUT changes whole or not at all.",
		Args: cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, paths []string) error {
			if output == "" || slices.Contains(paths, "") {
				return usagef("give the databases to merge, and -o")
			}
			var inputs []*store.DB
			for _, path := range paths {
				db, err := readDB(path)
				if err != nil {
					return err
				}
				inputs = append(inputs, db)
			}
			var merged *store.DB
			err := store.Rewrite(cmd.Context(), output, func(old *store.DB) (_ *store.DB, err error) {
				merged, err = store.Merge(append(inputs, old)...)
				return merged, err
			})
			return reportWritten(c, output, merged, err)
		},
	}
	outputFlag(cmd, &output)
	return cmd
}

func reportWritten(c console, path string, db *store.DB, err error) error {
	if err != nil {
		return err
	}
	info, err := os.Stat(path)
	if err == nil {
		c.notef("%s has %s, in %d bytes.", path, contents(db), info.Size())
	}
	return err
}

func contents(db *store.DB) string {
	return fmt.Sprintf("%s for %s", count(db.Len(), "decision"), count(len(db.Devices()), "device"))
}
