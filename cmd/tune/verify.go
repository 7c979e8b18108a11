package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/gemmtune/gemmtune/autotune"
	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/internal/candidates/cublaslt"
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

// gap is a shape that would miss, and one row of the output of 'tune verify'.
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
		Use:   "verify",
		Short: "Check that a database is undamaged, and that it covers a workload",
		Long: `Check that a database is undamaged. This needs no GPU.

With --covers, --preset or --shape, also check that this build of gemmtune would find a fresh decision
for each of those shapes. The command lists the shapes that would miss, and then fails.`,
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
				return errors.New(err.Error()) // a file that cannot be read fails the check, and is no usage error
			}
			c.notef("The database is whole, with %s.", describeDB(db))
			if len(items) == 0 {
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
	gpuFlag(cmd, &target.gpu, "the GPU on which the shapes must be covered")
	jsonFlag(cmd, &asJSON)
	flags := cmd.Flags()
	flags.StringArrayVar(&files, "covers", nil, "fail if any shape of this input `file` would miss")
	flags.StringVar(&target.cublaslt, "cublaslt-version", "", "the `version` of cuBLASLt on the target machine, or off (default: the best covered)")
	flags.StringVar(&target.variant, "variant", "", "the variant that the program will use, as 'tune list' prints it")
	flags.Var(effortValue{&target.effort}, "effort", "the effort that the program will ask for")
	flags.BoolVar(&target.noBorrow, "no-borrow", false, "require each shape to have its own decision, not a borrowed one")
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

// gaps returns the items that would miss, on each model that the deployment names.
func (d deployment) gaps(db *store.DB, decisions []cache.Decision, items []workload.Item) ([]gap, error) {
	models, err := matchModels(db, d.gpu)
	if err != nil {
		return nil, err
	}
	var gaps []gap
	for _, model := range models {
		// A machine has one version of cuBLASLt, so take the version under which the fewest shapes miss.
		var byVersion [][]gap
		for _, version := range d.cublasltVersions(model, decisions) {
			finder, err := d.finder(db, model, version)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", model, err)
			}
			byVersion = append(byVersion, d.missed(finder, items))
		}
		gaps = append(gaps, slices.MinFunc(byVersion, func(a, b []gap) int { return len(a) - len(b) })...)
	}
	return gaps, nil
}

// finder returns what an engine of this build would use to search the database, on a model with a version of cuBLASLt.
func (d deployment) finder(db *store.DB, model, cublasltVersion string) (lookup.Finder, error) {
	libraries := map[string]string{}
	if cublasltVersion != autotune.Off {
		libraries[cublaslt.Spec.Name] = cublasltVersion
	}
	families, err := lookup.FamiliesOf(model, libraries)
	if err != nil {
		return lookup.Finder{}, err
	}
	requirements := lookup.Requirements{
		Families: families,
		Effort:   d.effort.String(),
		Excludes: func(cache.Entrant) bool { return false },
	}
	return lookup.Finder{Requirements: requirements, Layers: []*store.DB{db}, Models: []string{model}, Variant: d.variant}, nil
}

func (d deployment) missed(finder lookup.Finder, items []workload.Item) []gap {
	var gaps []gap
	for _, item := range items {
		if item.Shape.Empty() || finder.Covers(item.Shape, !d.noBorrow) {
			continue
		}
		gaps = append(gaps, gap{
			Name:        item.Name,
			shapeFields: fieldsOf(item.Shape),
			Device:      finder.Models[0],
			Reason:      finder.WhyMissed(item.Shape),
		})
	}
	return gaps
}

// cublasltVersions returns the version that the flag gives, or else every version that raced on a model.
func (d deployment) cublasltVersions(model string, decisions []cache.Decision) []string {
	var versions []string
	for _, decision := range decisions {
		version := decision.Families[cublaslt.Spec.Name]
		if decision.Device == model && version != "" && !slices.Contains(versions, version) {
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
		c.notef("It covers all of %s.", plural(shapes, "shape"))
		return nil
	}
	verdict := fmt.Errorf("%s would miss", plural(len(gaps), "shape"))
	if asJSON {
		return errors.Join(verdict, printJSON(c.out, gaps...))
	}
	rows := [][]string{{"DEVICE", "SHAPE", "WHY IT WOULD MISS"}}
	for _, g := range gaps {
		rows = append(rows, []string{g.Device, g.Shape, g.Reason})
	}
	return errors.Join(verdict, printTable(c.out, rows))
}
