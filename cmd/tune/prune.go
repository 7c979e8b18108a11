package main

import (
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/internal/store"
)

// pruning is the flags that name decisions. One that is not given names them all.
type pruning struct {
	gpu, before      string
	shapes, families []string
}

func pruneCommand(c console) *cobra.Command {
	var (
		db             string
		flags          pruning
		dryRun, asJSON bool
	)
	cmd := &cobra.Command{
		Use:     "prune",
		Short:   "Remove the decisions that match all the flags given, and list them",
		Example: "  tune prune --family cublaslt=13.1.0 --dry-run\n  tune prune --gpu A100 --before 2026-01-31",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if flags.gpu+flags.before == "" && len(flags.shapes)+len(flags.families) == 0 {
				return usagef("say what to remove, with --gpu, --shape, --family or --before")
			}
			path, err := existingPath(db)
			if err != nil {
				return err
			}
			var removed []cache.Decision
			prune := func(old *store.DB) (kept *store.DB, err error) {
				if kept, removed, err = flags.split(old); dryRun || len(removed) == 0 {
					kept = nil
				}
				return kept, err
			}
			if !dryRun {
				err = store.Rewrite(cmd.Context(), path, prune)
			} else if old, openErr := store.Open(path); openErr != nil { // which needs no right to write
				err = openErr
			} else {
				_, err = prune(old)
			}
			if err != nil {
				return err
			}
			c.notef("%s %s.", map[bool]string{false: "Removed", true: "This would remove"}[dryRun], count(len(removed), "decision"))
			return list(c, removed, asJSON)
		},
	}
	dbFlag(cmd, &db)
	gpuFlag(cmd, &flags.gpu, "those for this GPU")
	shapeFlag(cmd, &flags.shapes)
	jsonFlag(cmd, &asJSON)
	cmd.Flags().StringArrayVar(&flags.families, "family", nil, "those in which this `NAME=VERSION` raced, as 'tune explain' prints it")
	cmd.Flags().StringVar(&flags.before, "before", "", "those made before this `date`, as 2026-01-31, in UTC")
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "only list them")
	return cmd
}

func (p pruning) split(db *store.DB) (kept *store.DB, removed []cache.Decision, err error) {
	tests, err := p.tests(db)
	if err != nil {
		return nil, nil, err
	}
	kept, err = db.Select(func(d cache.Decision) bool {
		spared := slices.ContainsFunc(tests, func(names test) bool { return !names(d) })
		if !spared {
			removed = append(removed, d)
		}
		return spared
	})
	return kept, removed, err
}

// test reports whether a flag names a decision.
type test func(cache.Decision) bool

func anyOf(tests []test) test {
	return func(d cache.Decision) bool {
		return len(tests) == 0 || slices.ContainsFunc(tests, func(names test) bool { return names(d) })
	}
}

func (p pruning) tests(db *store.DB) (all []test, err error) {
	var shapes, families []test
	for _, key := range p.shapes {
		names, err := shapeTest(key)
		if err != nil {
			return nil, err
		}
		shapes = append(shapes, names)
	}
	for _, family := range p.families {
		name, version, _ := strings.Cut(family, "=")
		if name == "" || version == "" {
			return nil, usagef("--family %s is not NAME=VERSION", family)
		}
		families = append(families, func(d cache.Decision) bool { return d.Families[name] == version })
	}
	if p.before != "" {
		date, err := time.Parse(time.DateOnly, p.before)
		if err != nil {
			return nil, usagef("--before %s is no date such as 2026-01-31", p.before)
		}
		all = append(all, func(d cache.Decision) bool { return d.Date.Before(date) })
	}
	if p.gpu != "" {
		models, err := modelsNamed(db, p.gpu)
		if err != nil {
			return nil, err
		}
		all = append(all, func(d cache.Decision) bool { return slices.Contains(models, d.Device) })
	}
	return append(all, anyOf(shapes), anyOf(families)), nil
}
