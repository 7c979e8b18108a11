package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/gemmtune/gemmtune/autotune"
	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/internal/lookup"
	"github.com/gemmtune/gemmtune/internal/store"
	"github.com/gemmtune/gemmtune/internal/workload"
)

// deployment is the machine and the options that a database must serve.
type deployment struct {
	gpu, cublaslt, variant string
	effort                 autotune.Effort
	noBorrow               bool
}

// gap is a row of verify.
type gap struct {
	Name string `json:"name,omitempty"`
	shapeFields
	Device string `json:"device"`
	Reason string `json:"reason"`
}

func verifyCommand(c console) *cobra.Command {
	var (
		path   string
		files  []string
		in     inputs
		target deployment
		asJSON bool
	)
	cmd := &cobra.Command{
		Use:     "verify",
		Short:   "Check that a database is whole, and that it covers a workload",
		Example: "  tune verify --db h100.db\n  tune verify --db fleet.db --covers shapes.csv --gpu H100",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			items, err := in.read(cmd.Context(), c, files)
			if err != nil {
				return err
			}
			if target.variant == lookup.Ordinary {
				target.variant = ""
			}
			if len(items) == 0 && target != (deployment{}) {
				return usagef("--gpu and the flags like it need --covers, --preset or --shape")
			}
			db, decisions, err := readWhole(path)
			if err != nil {
				return errors.New(err.Error()) // whatever is wrong with the file, that is the verdict and not a misuse
			}
			if c.notef("The database is whole, with %s.", contents(db)); len(items) == 0 {
				return nil
			}
			gaps, err := target.gaps(db, decisions, items)
			if err != nil {
				return err
			}
			return printGaps(c, gaps, len(items), asJSON)
		},
	}
	in.addFlags(cmd)
	dbFlag(cmd, &path)
	gpuFlag(cmd, &target.gpu, "the GPU that it must be covered on")
	jsonFlag(cmd, &asJSON)
	flags := cmd.Flags()
	flags.StringArrayVar(&files, "covers", nil, "fail if any shape of this input `file` would miss")
	flags.StringVar(&target.cublaslt, "cublaslt-version", "", "the `version` that it will meet, or off (default the one that it covers best)")
	flags.StringVar(&target.variant, "variant", "", "the variant that will be asked for, as 'tune list' prints it")
	flags.Var(effortValue{&target.effort}, "effort", "the effort that will be asked of it")
	flags.BoolVar(&target.noBorrow, "no-borrow", false, "want a decision for each very shape")
	return cmd
}

func readWhole(flag string) (*store.DB, []cache.Decision, error) {
	path, err := dbPath(flag)
	if err != nil {
		return nil, nil, err
	}
	db, err := readDB(path)
	if err != nil {
		return nil, nil, err
	}
	all, err := db.All()
	return db, all, err
}

func (d deployment) gaps(db *store.DB, decisions []cache.Decision, items []workload.Item) (gaps []gap, err error) {
	models, err := modelsNamed(db, d.gpu)
	if err != nil {
		return nil, err
	}
	for _, model := range models {
		var tries [][]gap
		for _, version := range d.cublaslts(model, decisions) {
			finder := lookup.Finder{Layers: []*store.DB{db}, Models: []string{model}, Variant: d.variant}
			finder.Effort, finder.Excludes = d.effort.String(), func(cache.Entrant) bool { return false }
			if finder.Families, err = lookup.Versions(model); err != nil {
				return nil, fmt.Errorf("%s: %w", model, err)
			} else if version != autotune.Off {
				finder.Families["cublaslt"] = version
			}
			var missed []gap
			for _, it := range items {
				if !it.Shape.Empty() && !finder.Covers(it.Shape, !d.noBorrow) {
					missed = append(missed, gap{it.Name, fieldsOf(it.Shape), model, finder.Absence(it.Shape)})
				}
			}
			tries = append(tries, missed)
		}
		gaps = append(gaps, slices.MinFunc(tries, func(a, b []gap) int { return len(a) - len(b) })...)
	}
	return gaps, nil
}

// cublaslts returns the versions that a model may meet. A machine has only one, which must cover all.
func (d deployment) cublaslts(model string, decisions []cache.Decision) (versions []string) {
	for _, decision := range decisions {
		if version := decision.Families["cublaslt"]; decision.Device == model && version != "" && !slices.Contains(versions, version) {
			versions = append(versions, version)
		}
	}
	if d.cublaslt != "" || len(versions) == 0 {
		return []string{cmp.Or(d.cublaslt, autotune.Off)}
	}
	return versions
}

func printGaps(c console, gaps []gap, shapes int, asJSON bool) error {
	if len(gaps) == 0 {
		c.notef("It covers all of %s.", count(shapes, "shape"))
		return nil
	}
	verdict := fmt.Errorf("%s would miss", count(len(gaps), "shape"))
	if asJSON {
		return errors.Join(verdict, printJSON(c.out, gaps...))
	}
	rows := [][]string{{"DEVICE", "SHAPE", "WHY IT WOULD MISS"}}
	for _, g := range gaps {
		rows = append(rows, []string{g.Device, g.Shape, g.Reason})
	}
	return errors.Join(verdict, printTable(c.out, rows))
}
