package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gemmtune/gemmtune/autotune"
	"github.com/gemmtune/gemmtune/internal/lookup"
	"github.com/gemmtune/gemmtune/internal/store"
)

func dbFlag(cmd *cobra.Command, path *string) {
	cmd.Flags().StringVar(path, "db", "", "the database's `file` (default $GEMMTUNE_DB, or one in the user's cache folder)")
}

// layerFlags adds the flags that choose all of an engine's databases.
func layerFlags(cmd *cobra.Command, o *autotune.Options) {
	dbFlag(cmd, &o.DB)
	cmd.Flags().StringArrayVar(&o.ReadOnly, "read-only", nil, "also look in this database, or `path` of them (default $GEMMTUNE_READ_ONLY)")
	noShippedFlag(cmd, &o.NoShipped)
}

func noShippedFlag(cmd *cobra.Command, set *bool) {
	cmd.Flags().BoolVar(set, "no-shipped", false, "leave out the embedded databases")
}

func gpuFlag(cmd *cobra.Command, name *string, usage string) {
	cmd.Flags().StringVar(name, "gpu", "", usage+": its `name`, or words of it that no other has")
}

// dbPath returns the database that a --db flag means.
func dbPath(flag string) (string, error) {
	if flag != "" {
		return flag, nil
	}
	return autotune.DefaultDB()
}

// existingPath is dbPath for a command that only reads. Only the default database may be missing.
func existingPath(flag string) (string, error) {
	if _, err := os.Stat(flag); flag != "" && errors.Is(err, fs.ErrNotExist) {
		return "", usagef("the database %s does not exist", flag)
	}
	return dbPath(flag)
}

// readDB returns what a database holds, or all those in a folder.
func readDB(flag string) (*store.DB, error) {
	path, err := existingPath(flag)
	if err != nil {
		return nil, err
	}
	all, err := store.Load(path)
	switch {
	case flag == "" && errors.Is(err, fs.ErrNotExist):
		return store.InMemory(), nil
	case err != nil:
		return nil, err
	case len(all) == 1:
		return all[0], nil
	}
	return store.Merge(all...)
}

// modelsNamed returns those of a database that a --gpu flag means. Several may share one name.
func modelsNamed(db *store.DB, flag string) ([]string, error) {
	all := db.Devices()
	if exact := slices.DeleteFunc(slices.Clone(all), func(model string) bool { return !lookup.Names(flag, model) }); len(exact) > 0 {
		return exact, nil
	}
	partial := slices.DeleteFunc(slices.Clone(all), func(model string) bool {
		name, _ := lookup.Model(model)
		return flag != "" && !strings.Contains(words(name), words(flag))
	})
	switch {
	case len(all) == 0:
		return nil, errors.New("the database has no decisions")
	case len(partial) == 0:
		return nil, fmt.Errorf("the database has nothing for %q, only for %s", flag, strings.Join(all, ", "))
	case len(partial) > 1:
		return nil, usagef("--gpu must tell apart %s", strings.Join(partial, ", "))
	}
	return partial, nil
}

// words returns a name with one space around each word, so that an A10 is no part of an A100.
func words(name string) string {
	return " " + strings.Join(strings.Fields(strings.ReplaceAll(strings.ToLower(name), "-", " ")), " ") + " "
}
