package main

import (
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

// deployment is the machines and the options that a database must serve. Every combination of them is checked.
type deployment struct {
	gpus, cublasltVersions, variants []string
	effort                           autotune.Effort
	noBorrow, batchInvariant         bool
}

// gap is a shape that would miss, and one row of the output of 'tune verify'.
type gap struct {
	Name string `json:"name,omitempty"`
	shapeFields
	Device string `json:"device"`
	Reason string `json:"reason"`
	// These are the values of --cublaslt-version and --variant under which the shape would miss, if any were given.
	CuBLASLt string `json:"cublaslt,omitempty"`
	Variant  string `json:"variant,omitempty"`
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
for each of those shapes. The command lists the shapes that would miss, and then fails.
If --gpu, --cublaslt-version or --variant is repeated, every combination of them is checked.`,
		Example: "  tune verify --db h100.db\n  tune verify --db fleet.db --covers shapes.csv --gpu H100",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			items, err := in.read(cmd.Context(), c, files)
			if err != nil {
				return err
			}
			if err := target.parseVersions(); err != nil {
				return err
			}
			if len(items) == 0 && !target.isDefault() {
				return usagef("--gpu and the flags like it need --covers, --preset or --shape")
			}
			db, decisions, err := readWhole(path)
			if err != nil {
				return errors.New(err.Error()) // a file that cannot be read fails the check, and is no usage error
			}
			c.notef("The database is whole, with %s.", describeDB(db))
			noteLaterKinds(c, db)
			if len(items) == 0 {
				return nil
			}
			gaps, err := target.gaps(db, decisions, items)
			if err != nil {
				return err
			}
			return target.printGaps(c, gaps, len(items), asJSON)
		},
	}
	in.addFlags(cmd)
	dbFlag(cmd, &path)
	listFlag(cmd, &target.gpus, "gpu", "the GPU on which the shapes must be covered"+gpuHelp)
	jsonFlag(cmd, &asJSON)
	flags := cmd.Flags()
	flags.StringArrayVar(&files, "covers", nil, "fail if any shape of this input `file` would miss")
	listFlag(cmd, &target.cublasltVersions, "cublaslt-version",
		"the `version` of cuBLASLt on the target machine, such as 13.1.0, or off (default: the best covered)")
	listFlag(cmd, &target.variants, "variant", "the variant that the program will use, as 'tune list' prints it")
	batchInvariantFlag(cmd, &target.batchInvariant, "require batch-invariant decisions")
	effortFlag(cmd, &target.effort, "the effort that the program will ask for")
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

// parseVersions puts the versions of cuBLASLt in the form that decisions record, and drops those that then repeat.
func (d *deployment) parseVersions() (err error) {
	if len(d.cublasltVersions) == 0 {
		return nil
	}
	d.cublasltVersions, err = unionOf(d.cublasltVersions, func(text string) ([]string, error) {
		if text == autotune.Off {
			return []string{text}, nil
		}
		version, err := parseFamilyVersion(cublaslt.Spec.Name, text)
		return []string{version}, err
	})
	if err != nil {
		return usagef("--cublaslt-version: %w", err)
	}
	return nil
}

// isDefault reports whether the flags ask for nothing but the defaults.
func (d deployment) isDefault() bool {
	ordinary := len(d.variants) == 0 || slices.Equal(d.variants, []string{lookup.Ordinary})
	return ordinary && len(d.gpus) == 0 && len(d.cublasltVersions) == 0 && d.effort == autotune.Normal && !d.noBorrow && !d.batchInvariant
}

// gaps returns the items that would miss, for each model and variant that the deployment names.
func (d deployment) gaps(db *store.DB, decisions []cache.Decision, items []workload.Item) ([]gap, error) {
	models, err := unionOf(d.gpus, func(gpu string) ([]string, error) { return matchModels(db, gpu) })
	if err != nil {
		return nil, err
	}
	variants, err := selectVariants(d.variants, d.batchInvariant)
	if err != nil {
		return nil, err
	}

	var gaps []gap
	for _, model := range models {
		versions := d.cublasltVersions
		if len(versions) == 0 {
			versions = racedVersions(model, decisions)
		}
		for _, variant := range variants {
			found, err := d.gapsOn(db, model, variant, versions, items)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", model, err)
			}
			gaps = append(gaps, found...)
		}
	}
	return gaps, nil
}

// gapsOn returns the items that would miss on one model, in one variant, under some versions of cuBLASLt.
func (d deployment) gapsOn(db *store.DB, model, variant string, versions []string, items []workload.Item) ([]gap, error) {
	versionsGiven := len(d.cublasltVersions) > 0
	var byVersion [][]gap
	for _, version := range versions {
		finder, err := d.finder(db, model, variant, version)
		if err != nil {
			return nil, err
		}
		gaps := d.missed(finder, items)
		for i := range gaps {
			gaps[i].Variant = variant
			if versionsGiven {
				gaps[i].CuBLASLt = version
			}
		}
		byVersion = append(byVersion, gaps)
	}

	if versionsGiven {
		return slices.Concat(byVersion...), nil
	}
	// A machine has one version of cuBLASLt, so take the version under which the fewest shapes miss.
	return slices.MinFunc(byVersion, func(a, b []gap) int { return len(a) - len(b) }), nil
}

// finder returns what an engine of this build would use to search the database, on a model with a version of cuBLASLt.
func (d deployment) finder(db *store.DB, model, variant, version string) (lookup.Finder, error) {
	if variant == lookup.Ordinary {
		variant = ""
	}
	libraries := map[string]string{}
	if version != autotune.Off {
		libraries[cublaslt.Spec.Name] = version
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
	return lookup.Finder{Requirements: requirements, Layers: []*store.DB{db}, Models: []string{model}, Variant: variant}, nil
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

// racedVersions returns every version of cuBLASLt that raced on a model, or else only [autotune.Off].
func racedVersions(model string, decisions []cache.Decision) []string {
	var versions []string
	for _, decision := range decisions {
		version := decision.Families[cublaslt.Spec.Name]
		if decision.Device == model && version != "" && !slices.Contains(versions, version) {
			versions = append(versions, version)
		}
	}
	if len(versions) == 0 {
		return []string{autotune.Off}
	}
	return versions
}

func (d deployment) printGaps(c console, gaps []gap, shapes int, asJSON bool) error {
	if len(gaps) == 0 {
		c.notef("It covers all of %s.", plural(shapes, "shape"))
		return nil
	}
	missed := map[string]bool{}
	for _, g := range gaps {
		missed[g.Shape] = true
	}
	verdict := fmt.Errorf("%s would miss", plural(len(missed), "shape"))
	if asJSON {
		return errors.Join(verdict, printJSON(c.out, gaps...))
	}

	rows := [][]string{{"DEVICE", "CUBLASLT", "VARIANT", "SHAPE", "WHY IT WOULD MISS"}}
	for _, g := range gaps {
		rows = append(rows, []string{g.Device, g.CuBLASLt, g.Variant, g.Shape, g.Reason})
	}
	if len(d.cublasltVersions) < 2 {
		dropColumn(rows, "CUBLASLT")
	}
	if len(d.variants) < 2 {
		dropColumn(rows, "VARIANT")
	}
	return errors.Join(verdict, printTable(c.out, rows))
}
