package autotune_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gemmtune/gemmtune/autotune"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/store"
	"github.com/gemmtune/gemmtune/internal/testkit"
)

// Each environment variable that a release has read must have its effect when it is set, and only then.
// Add to the table, and never remove or change a row.
func TestReleasedVariablesKeepTheirEffects(t *testing.T) {
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "GEMMTUNE_") {
			t.Setenv(name, "")
		}
	}
	t.Chdir(t.TempDir())
	t.Setenv("GEMMTUNE_DEVICE", "host")
	t.Setenv("GEMMTUNE_DB", autotune.InMemory)
	writeHostAndTwinDatabases(t)

	for _, variable := range []struct {
		name, value string
		hasEffect   func(t *testing.T) bool
	}{
		{"GEMMTUNE_DEVICE", "host", func(*testing.T) bool {
			engine, err := autotune.Open(autotune.Options{})
			if err != nil { // The default is a GPU, and there may be none.
				return false
			}
			defer engine.Close()
			return engine.Device().Info().Address == "host"
		}},
		{"GEMMTUNE_DB", "host.db", func(t *testing.T) bool {
			path, _ := autotune.DefaultDB()
			return path == "host.db" && sourceOfDispatch(t, 16, autotune.Options{}) == "cached"
		}},
		{"GEMMTUNE_READ_ONLY", "twin.db" + string(os.PathListSeparator) + "host.db", func(t *testing.T) bool {
			return sourceOfDispatch(t, 16, autotune.Options{}) == "shipped"
		}},
		{"GEMMTUNE_ALIASES", "one=other,host=twin", func(t *testing.T) bool {
			return sourceOfDispatch(t, 16, autotune.Options{ReadOnly: []string{"twin.db"}}) == "shipped"
		}},
		{"GEMMTUNE_ON_MISS", "untimed", func(t *testing.T) bool {
			return sourceOfDispatch(t, 16, autotune.Options{}) == "untuned"
		}},
		{"GEMMTUNE_ON_MISS", "fail", func(t *testing.T) bool {
			return sourceOfDispatch(t, 16, autotune.Options{}) == "miss"
		}},
		{"GEMMTUNE_ON_MISS", "tune", func(t *testing.T) bool {
			// Tuning is the default, except for a frozen engine, which refuses it.
			engine, err := autotune.Open(autotune.Options{Frozen: true})
			if err == nil {
				testkit.OK(t, engine.Close())
			}
			return errors.Is(err, autotune.ErrInvalidOptions) && sourceOfDispatch(t, 16, autotune.Options{}) == "tuned"
		}},
		{"GEMMTUNE_FROZEN", "1", func(t *testing.T) bool {
			return sourceOfDispatch(t, 16, autotune.Options{}) == "untuned"
		}},
		{"GEMMTUNE_NO_BORROW", "1", func(t *testing.T) bool {
			return sourceOfDispatch(t, 15, autotune.Options{DB: "host.db", OnMiss: autotune.Fail}) == "miss"
		}},
		{"GEMMTUNE_MISS_FILE", "misses.csv", func(t *testing.T) bool {
			sourceOfDispatch(t, 16, autotune.Options{OnMiss: autotune.Fail})
			text, _ := os.ReadFile("misses.csv")
			return strings.Contains(string(text), "\n16,8,8,")
		}},
		{"GEMMTUNE_NO_SHIPPED", "1", func(t *testing.T) bool {
			// Nothing is shipped for the host, but any alias makes an engine load the databases of every GPU.
			engine, err := autotune.Open(autotune.Options{Aliases: map[string]string{"one": "other"}})
			testkit.OK(t, err)
			defer engine.Close()
			decisions, err := engine.Decisions()
			testkit.OK(t, err)
			return len(decisions) == 0
		}},
		{"GEMMTUNE_CUBLASLT", "off", func(*testing.T) bool {
			// The contradiction is found before the GPU is opened, so the GPU need not exist.
			_, err := autotune.Open(autotune.Options{Device: "cuda:999", RequireCuBLASLt: true})
			return errors.Is(err, autotune.ErrInvalidOptions)
		}},
		{"GEMMTUNE_LOG", "warn", func(t *testing.T) bool {
			log := standardErrorOfARace(t)
			return strings.Contains(log, `"level":"warn"`) && !strings.Contains(log, `"level":"debug"`)
		}},
		{"GEMMTUNE_LOG", "debug", func(t *testing.T) bool {
			return strings.Contains(standardErrorOfARace(t), `"level":"debug"`)
		}},
	} {
		t.Run(variable.name+"="+variable.value, func(t *testing.T) {
			t.Setenv(variable.name, "")
			if variable.hasEffect(t) {
				t.Error("the effect is there without the variable")
			}
			t.Setenv(variable.name, variable.value)
			if !variable.hasEffect(t) {
				t.Error("the variable has lost its effect")
			}
		})
	}
}

// writeHostAndTwinDatabases writes a decision for M = 16 to host.db, and the same decision to twin.db for a
// device named "twin" that has the host's architecture.
func writeHostAndTwinDatabases(t *testing.T) {
	if source := sourceOfDispatch(t, 16, autotune.Options{DB: "host.db"}); source != "tuned" {
		t.Fatalf("the first dispatch was %s", source)
	}
	host, err := store.Open("host.db")
	testkit.OK(t, err)
	decisions, err := host.All()
	testkit.OK(t, err)

	decision := decisions[0]
	decision.Device = strings.Replace(decision.Device, "host/", "twin/", 1)
	twin, err := store.Open("twin.db")
	testkit.OK(t, err)
	testkit.OK(t, twin.Put(t.Context(), decision))
}

// sourceOfDispatch dispatches an m×8×8 shape on a new engine, and returns the plan's source, or "miss".
func sourceOfDispatch(t *testing.T, m int, options autotune.Options) string {
	t.Helper()
	options.Effort = autotune.Quick
	engine, err := autotune.Open(options)
	testkit.OK(t, err)
	defer engine.Close()

	plan, err := engine.Dispatch(gemm.Shape{M: m, N: 8, K: 8, Type: gemm.F32})
	if errors.Is(err, autotune.ErrMiss) {
		return "miss"
	}
	testkit.OK(t, err)
	return string(plan.Source())
}

// standardErrorOfARace returns what an engine writes to the standard error when it lacks a database, which is
// a warning, and races a shape.
func standardErrorOfARace(t *testing.T) string {
	file, err := os.Create(filepath.Join(t.TempDir(), "stderr"))
	testkit.OK(t, err)
	defer file.Close()
	defer func(stderr *os.File) { os.Stderr = stderr }(os.Stderr)
	os.Stderr = file

	sourceOfDispatch(t, 16, autotune.Options{ReadOnly: []string{"missing.db"}})

	text, err := os.ReadFile(file.Name())
	testkit.OK(t, err)
	return string(text)
}
