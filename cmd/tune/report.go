package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/internal/lookup"
	"github.com/gemmtune/gemmtune/internal/report"
	"github.com/gemmtune/gemmtune/internal/store"
	"github.com/gemmtune/gemmtune/internal/workload"
)

const reportHelp = `Write the tuning results as one self-contained HTML page. This needs no GPU.

With inputs, the report covers their shapes and uses their names, groups and counts. The shipped
decisions fill in for shapes that the database lacks. With no inputs, it covers every shape in the
database, and counts each once.

Speed-ups are over the baseline: cuBLASLt's first choice wherever the race timed it, and elsewhere the
default kernel, which is the one that runs when nothing is tuned.

A report shows one GPU, one variant (the options of the race, such as --warm-cache), and one version
of each family. Among those that the flags allow, it prefers the ordinary variant, then the versions
that cover the most shapes, and then the newest.` + inputHelp

const reportExample = `  # Report on a workload that has been tuned.
  tune report shapes.csv --db h100.db -o report.html

  # Report on the shipped decisions for a built-in model.
  tune report --preset llama-3.1-8b --gpu H100 -o llama.html`

// reportFlags holds the flags of 'tune report'.
type reportFlags struct {
	inputs inputs
	output string

	// These choose the decisions to show.
	db             string
	gpu            string
	variant        string
	families       map[string]string
	noShipped      bool
	batchInvariant bool
}

func reportCommand(c console) *cobra.Command {
	var f reportFlags
	cmd := &cobra.Command{
		Use:     "report [INPUT...] -o OUT.html",
		Short:   "Write the tuning results as an HTML page",
		Long:    reportHelp,
		Example: reportExample,
		RunE:    func(cmd *cobra.Command, files []string) error { return f.run(cmd.Context(), c, files) },
	}
	f.inputs.addFlags(cmd)
	dbFlag(cmd, &f.db)
	gpuFlag(cmd, &f.gpu, "the GPU to report on, if the database has several or none")
	noShippedFlag(cmd, &f.noShipped)

	flags := cmd.Flags()
	flags.StringVarP(&f.output, "output", "o", "", "the `file` to write, whose name must end in .html")
	flags.StringVar(&f.variant, "variant", "", "report on this `variant`, as 'tune list' prints it, such as warm-cache")
	batchInvariantFlag(cmd, &f.batchInvariant, "report on the batch-invariant decisions")
	flags.StringToStringVar(&f.families, "family", nil,
		"report on the decisions tuned with this version of a family, as `NAME=VERSION`")
	return cmd
}

func (f *reportFlags) run(ctx context.Context, c console, files []string) error {
	if err := checkReportPath(f.output, files); err != nil {
		return err
	}
	if err := f.parseVersions(); err != nil {
		return err
	}
	if err := f.resolveVariant(); err != nil {
		return err
	}
	items, err := f.inputs.read(ctx, c, files)
	if err != nil {
		return err
	}

	r, err := f.buildReport(items)
	if err != nil {
		return err
	}
	r.Sources = f.inputs.sourceNames(files)
	return writeReport(c, r, f.output)
}

// resolveVariant applies batch invariance to --variant.
func (f *reportFlags) resolveVariant() error {
	var named []string
	if f.variant != "" {
		named = []string{f.variant}
	}
	variants, err := selectVariants(named, f.batchInvariant)
	if err != nil {
		return err
	}
	f.variant = variants[0]
	return nil
}

// parseVersions puts the versions of --family in the form that decisions record.
func (f *reportFlags) parseVersions() (err error) {
	for name, version := range f.families {
		if version == "" {
			continue // this selects the decisions that were made without the family
		}
		f.families[name], err = parseFamilyVersion(name, version)
		if err != nil {
			return usagef("--family: %w", err)
		}
	}
	return nil
}

// buildReport returns a report on the most preferred setting that the flags allow. A setting is a set of decisions
// with the same device model, variant and family versions.
func (f *reportFlags) buildReport(items []workload.Item) (*report.Report, error) {
	addShipped := len(items) > 0 && !f.noShipped
	model, decisions, err := f.loadDecisions(addShipped)
	if err != nil {
		return nil, err
	}

	settings := report.Settings(decisions, items)
	if len(settings) == 0 {
		return nil, fmt.Errorf("the database has none of these shapes for %s: tune them with 'tune run' first", model)
	}
	chosen := slices.IndexFunc(settings, f.allows)
	if chosen < 0 && isInvariant(f.variant) && !slices.ContainsFunc(settings, func(s *report.Setting) bool { return isInvariant(s.Variant) }) {
		return nil, errors.New("none of the decisions is batch-invariant: tune the shapes with 'tune run --batch-invariant' first")
	}
	if chosen < 0 {
		return nil, fmt.Errorf("nothing matches --variant and --family: the database has only %q", settings)
	}

	r := report.New(settings[chosen], items)
	r.Others = report.LeftOut(settings, settings[chosen])
	return r, nil
}

// allows reports whether a setting matches --family and --variant.
func (f *reportFlags) allows(setting *report.Setting) bool {
	for name, version := range f.families {
		if setting.Families[name] != version {
			return false
		}
	}
	return f.variant == "" || f.variant == cmp.Or(setting.Variant, lookup.Ordinary)
}

// loadDecisions returns the device model to report on, and the database's decisions for it.
//
// If addShipped is set, it also returns the model's shipped decisions, because 'tune run' stores nothing for a
// shape that is shipped. They come first, so that the database's own decision for a shape overrides them.
func (f *reportFlags) loadDecisions(addShipped bool) (model string, decisions []cache.Decision, err error) {
	db, err := readDB(f.db)
	if err != nil {
		return "", nil, err
	}
	model, own, err := decisionsForGPU(db, f.gpu)
	if !addShipped {
		return model, own, err
	}

	if err != nil {
		// A GPU that --gpu names may have only shipped decisions, if the database is the default one or is empty.
		ambiguous := errors.As(err, new(usageError))
		mayLackGPU := f.gpu != "" && (f.db == "" || db.Len() == 0)
		if ambiguous || !mayLackGPU {
			return "", nil, err
		}
	}
	return f.withShipped(model, own)
}

// withShipped returns a model's shipped decisions followed by its own. If the model is "", --gpu selects it from
// the shipped databases. Shipped decisions are left out if the own ones show that other family versions were in use.
func (f *reportFlags) withShipped(model string, own []cache.Decision) (string, []cache.Decision, error) {
	databases, err := store.LoadFS(store.Shipped(model))
	if err != nil || len(databases) == 0 {
		return model, own, err
	}
	merged, err := store.Merge(databases...)
	if err != nil {
		return "", nil, err
	}
	model, shipped, err := decisionsForGPU(merged, cmp.Or(model, f.gpu))
	if err != nil {
		return "", nil, err
	}

	if len(own) > 0 {
		shipped = filter(shipped, func(s cache.Decision) bool {
			return slices.ContainsFunc(own, func(d cache.Decision) bool { return lookup.MatchesVersions(s, d.Families) })
		})
	}
	return model, append(shipped, own...), nil
}

// decisionsForGPU returns the one device model that a --gpu flag selects, and the decisions for it.
func decisionsForGPU(db *store.DB, flag string) (string, []cache.Decision, error) {
	models, err := matchModels(db, flag)
	if err != nil {
		return "", nil, err
	}
	if len(models) > 1 {
		return "", nil, ambiguousGPUError(models)
	}

	model := models[0]
	all, err := db.All()
	return model, filter(all, func(d cache.Decision) bool { return d.Device == model }), err
}

// writeReport writes the page, and tells the user what it shows and what it leaves out.
func writeReport(c console, r *report.Report, path string) error {
	var page bytes.Buffer
	if err := r.WriteHTML(&page); err != nil {
		return err
	}
	if err := writeFileAtomically(path, page.Bytes()); err != nil {
		return fmt.Errorf("writing %s: %w", path, err)
	}

	for _, other := range r.Others {
		c.notef("The report leaves out %s for %q.", plural(len(other.Decisions), "decision"), other)
	}
	if len(r.Missing) > 0 {
		c.notef("The database lacks %s of the workload. The report lists what is missing.", plural(len(r.Missing), "shape"))
	}
	c.notef("%s shows %s, in %d bytes.", path, plural(len(r.Rows), "shape"), page.Len())
	return nil
}
