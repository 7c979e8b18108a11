package main

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/internal/lookup"
	"github.com/gemmtune/gemmtune/internal/report"
	"github.com/gemmtune/gemmtune/internal/store"
	"github.com/gemmtune/gemmtune/internal/workload"
)

// subject is the flags that say which decisions a report is about.
type subject struct {
	db, gpu, variant string
	families         map[string]string
	noShipped        bool
}

func reportCommand(c console) *cobra.Command {
	var (
		in     inputs
		about  subject
		output string
	)
	cmd := &cobra.Command{
		Use:   "report [INPUT...] -o OUT.html",
		Short: "Write a web page of what tuning found",
		Long: "Write one self-contained web page of what tuning found. It needs no GPU.\n\n" +
			"Inputs give the shapes their names, groups and counts. With none, each decided shape counts once.\n" +
			"The embedded decisions fill in for the inputs' shapes that the database lacks.\n" +
			"A page shows one GPU, one variant and one version of each family. Of those that the flags allow, it takes\n" +
			"the ordinary variant, then the versions that decide the most shapes, and then the newest.",
		Example: "  tune report shapes.csv --db h100.db -o report.html\n  tune report --preset llama-3.1-8b --gpu H100 -o llama.html",
		RunE: func(cmd *cobra.Command, files []string) error {
			if err := checkPagePath(output, files); err != nil {
				return err
			}
			items, err := in.read(cmd.Context(), c, files)
			if err != nil {
				return err
			}
			r, err := about.report(items)
			if err != nil {
				return err
			}
			r.Sources = in.sources(files)
			return writeReport(c, r, output)
		},
	}
	in.addFlags(cmd)
	dbFlag(cmd, &about.db)
	gpuFlag(cmd, &about.gpu, "the GPU to show, if the database has several or none")
	flags := cmd.Flags()
	flags.StringVarP(&output, "output", "o", "", "the `file` to write, which ends in .html")
	noShippedFlag(cmd, &about.noShipped)
	flags.StringVar(&about.variant, "variant", "", "the variant to show, as 'tune list' prints it")
	flags.StringToStringVar(&about.families, "family", nil, "show the races in which a family had this version, as `NAME=VERSION`")
	return cmd
}

// sources names the inputs for a page that may be passed around, and so without their folders.
func (in *inputs) sources(files []string) (names []string) {
	for _, file := range files {
		names = append(names, filepath.Base(inputName(file)))
	}
	if names = append(names, in.presets...); len(in.keys) > 0 {
		names = append(names, count(len(in.keys), "shape")+" from the command line")
	}
	return names
}

// decisions returns those for the GPU, the preferred last. tune run stores nothing for a shape that is shipped,
// so with inputs, embedded ones fill in, unless the database shows that other versions were in use.
func (s subject) decisions(fill bool) (model string, all []cache.Decision, err error) {
	db, err := readDB(s.db)
	if err != nil {
		return "", nil, err
	}
	model, all, err = decisionsOfOne(db, s.gpu)
	// A GPU that is named need not be in the default database, or in an empty one.
	absent := s.gpu != "" && !errors.As(err, new(usageError)) && (s.db == "" || db.Len() == 0)
	if !fill || s.noShipped || err != nil && !absent {
		return model, all, err
	}
	embedded, err := store.LoadFS(store.Shipped(model))
	if err == nil && len(embedded) > 0 {
		db, err = store.Merge(embedded...)
	}
	if err != nil || len(embedded) == 0 {
		return model, all, err
	}
	model, shipped, err := decisionsOfOne(db, cmp.Or(model, s.gpu))
	return model, append(slices.DeleteFunc(shipped, func(d cache.Decision) bool {
		return len(all) > 0 && !slices.ContainsFunc(all, func(own cache.Decision) bool { return maps.Equal(own.Families, d.Families) })
	}), all...), err
}

// decisionsOfOne returns the one model that a --gpu flag means, and its decisions.
func decisionsOfOne(db *store.DB, gpu string) (string, []cache.Decision, error) {
	models, err := modelsNamed(db, gpu)
	if err != nil {
		return "", nil, err
	} else if len(models) > 1 {
		return "", nil, usagef("--gpu must tell apart %s", strings.Join(models, ", "))
	}
	all, err := db.All()
	return models[0], slices.DeleteFunc(all, func(d cache.Decision) bool { return d.Device != models[0] }), err
}

func (s subject) report(items []workload.Item) (*report.Report, error) {
	model, decisions, err := s.decisions(len(items) > 0)
	if err != nil {
		return nil, err
	}
	settings := report.Settings(decisions, items)
	if len(settings) == 0 {
		return nil, fmt.Errorf("the database has none of these shapes for %s: 'tune run' decides them", model)
	}
	i := slices.IndexFunc(settings, s.allows)
	if i < 0 {
		return nil, fmt.Errorf("nothing matches --variant and --family: the database has only %q", settings)
	}
	r := report.New(settings[i], items)
	r.Others = slices.Delete(settings, i, i+1)
	return r, nil
}

func (s subject) allows(setting *report.Setting) bool {
	for name, version := range s.families {
		if setting.Families[name] != version {
			return false
		}
	}
	return s.variant == "" || s.variant == cmp.Or(setting.Variant, lookup.Ordinary)
}

func writeReport(c console, r *report.Report, path string) error {
	var page bytes.Buffer
	if err := r.WriteHTML(&page); err != nil {
		return err
	} else if err := replaceFile(path, page.Bytes()); err != nil {
		return fmt.Errorf("writing %s: %w", path, err)
	}
	for _, other := range r.Others {
		c.notef("It leaves out %s for %q.", count(len(other.Decisions), "decision"), other)
	}
	if len(r.Missing) > 0 {
		c.notef("The database lacks %s of the workload, which the page lists.", count(len(r.Missing), "shape"))
	}
	c.notef("%s shows %s, in %d bytes.", path, count(len(r.Rows), "shape"), page.Len())
	return nil
}
