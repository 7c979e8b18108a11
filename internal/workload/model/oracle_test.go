package model

import (
	"encoding/json"
	"maps"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/safetensors"
	"github.com/gemmtune/gemmtune/internal/workload"
)

// recording is what scripts/record-models saw transformers make of one configuration.
type recording struct {
	Config Config
	Saved  Config         // the same, as transformers writes it
	GEMMs  map[string]int // how often a pass over five tokens runs each shape, in BF16
	// Tensors holds the type and the sizes of each tensor that transformers saves. A name may list numbers in braces.
	Tensors map[string]string
}

func readRecordings(t testing.TB, path string) (recordings map[string]recording) {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	if err := json.Unmarshal(text, &recordings); err != nil || len(recordings) == 0 {
		t.Fatalf("%s has %d recordings: %v", path, len(recordings), err)
	}
	return recordings
}

// knownModels returns the recordings of the families, and those in the file that GEMMTUNE_TEST_RECORDING names.
func knownModels(t testing.TB) map[string]recording {
	recordings := readRecordings(t, "testdata/known.json")
	if path := os.Getenv("GEMMTUNE_TEST_RECORDING"); path != "" {
		maps.Copy(recordings, readRecordings(t, path))
	}
	return recordings
}

var numbersInBraces = regexp.MustCompile(`^(.*?)\{([\d,]+)\}(.*)$`)

// tensorsOf returns the tensors that a recording describes.
func tensorsOf(described map[string]string) map[string]safetensors.Tensor {
	tensors := map[string]safetensors.Tensor{}
	for name, description := range described {
		if match := numbersInBraces.FindStringSubmatch(name); match != nil {
			for number := range strings.SplitSeq(match[2], ",") {
				maps.Copy(tensors, tensorsOf(map[string]string{match[1] + number + match[3]: description}))
			}
			continue
		}

		words := strings.Fields(description)
		tensor := safetensors.Tensor{Type: words[0]}
		for _, word := range words[1:] {
			size, _ := strconv.Atoi(word)
			tensor.Shape = append(tensor.Shape, size)
		}
		tensors[name] = tensor
	}
	return tensors
}

// source is a Config or a Checkpoint.
type source interface {
	Items(Options) ([]workload.Item, []string, error)
}

// countsOf returns how often a model runs each shape, by the shape's key.
func countsOf(t *testing.T, model source, options Options) map[string]int {
	t.Helper()
	items, _, err := model.Items(options)
	if err != nil {
		t.Fatal(err)
	}
	counts := map[string]int{}
	for _, item := range items {
		if err := item.Shape.Validate(); err != nil {
			t.Fatalf("%s: %v", item.Name, err)
		}
		counts[item.Shape.String()] += item.Count
	}
	return counts
}

func expectCounts(t *testing.T, model source, options Options, want map[string]int) {
	t.Helper()
	if diff := cmp.Diff(want, countsOf(t, model, options)); diff != "" {
		t.Errorf("the shapes differ (-want +got):\n%s", diff)
	}
}

// asRecorded is how the oracle runs a model. It does not quantize.
var asRecorded = Options{Tokens: fiveTokens, Framework: Transformers, Type: gemm.BF16}

func TestAConfigurationGivesTheGEMMsThatTransformersRuns(t *testing.T) {
	for name, r := range knownModels(t) {
		t.Run(name, func(t *testing.T) {
			expectCounts(t, r.Config, asRecorded, r.GEMMs)
			expectCounts(t, r.Saved, asRecorded, r.GEMMs)
		})
	}
}

func TestACheckpointGivesTheGEMMsThatTransformersRuns(t *testing.T) {
	recordings := knownModels(t)
	for name, r := range readRecordings(t, "testdata/unknown.json") {
		if _, err := r.Saved.network(); err == nil {
			t.Errorf("%s has a family, so its case belongs with the known ones", name)
		}
		recordings[name] = r
	}

	for name, r := range recordings {
		t.Run(name, func(t *testing.T) {
			expectCounts(t, Checkpoint{tensorsOf(r.Tensors), r.Saved}, Options{Tokens: fiveTokens}, r.GEMMs)
		})
	}
}

// withoutFamily returns a configuration under names that no family has.
func withoutFamily(c Config) Config {
	c = maps.Clone(c)
	c["model_type"] = "novel"
	c["architectures"] = []any{"Novel" + classTask.FindString(c.class())}
	if language, nested := c["text_config"].(map[string]any); nested {
		c["text_config"] = map[string]any(withoutFamily(language))
	}
	return c
}

func TestACheckpointNeedsNoFamily(t *testing.T) {
	for name, r := range knownModels(t) {
		t.Run(name, func(t *testing.T) {
			known, err := r.Saved.network()
			if err != nil {
				t.Fatal(err)
			}
			if known.name == "whisper" {
				t.Skip("only the family knows the rows of the encoder")
			}

			// Nor can tensors show a family's quirks, so the comparison is with the family without them.
			known.family.quirks = nil
			options := Options{Tokens: fiveTokens, Framework: VLLM, Type: gemm.BF16, TensorParallel: []int{1}}
			if err := r.Saved.setPrecisions(known, options); err != nil {
				t.Fatal(err)
			}
			want := countsOf(t, sourceFunc(known.items), options)
			expectCounts(t, Checkpoint{tensorsOf(r.Tensors), withoutFamily(r.Saved)}, options, want)
		})
	}
}

type sourceFunc func(Options) ([]workload.Item, []string, error)

func (f sourceFunc) Items(options Options) ([]workload.Item, []string, error) { return f(options) }

func TestACheckpointIsDividedAsItsConfigurationIs(t *testing.T) {
	options := Options{Tokens: fiveTokens, Framework: VLLM, Type: gemm.BF16, TensorParallel: []int{2}}
	for name, r := range knownModels(t) {
		t.Run(name, func(t *testing.T) {
			expectCounts(t, Checkpoint{tensorsOf(r.Tensors), r.Saved}, options, countsOf(t, r.Saved, options))
		})
	}
}

// The exceptions in a quantization_config name modules, so a family must have the names of its checkpoints.
func TestAFamilyNamesItsModulesAsItsCheckpointsDo(t *testing.T) {
	// A class without a head may leave out the first word of each path, and experts may be stored in one tensor.
	essence := regexp.MustCompile(`(layers?|h)\.\d.*?(experts|$)|\w+$`)
	for name, r := range knownModels(t) {
		saved := map[string]bool{}
		for tensor := range tensorsOf(r.Tensors) {
			saved[essence.FindString(strings.TrimSuffix(tensor, ".weight"))] = true
		}

		n, err := r.Config.network()
		if err != nil {
			t.Fatal(err)
		}
		for _, w := range n.weights {
			if w.role != "head" && !saved[essence.FindString(w.module)] {
				t.Errorf("%s has no module %s", name, w.module)
			}
		}
	}
}

func TestEachFamilyHasBeenRecorded(t *testing.T) {
	if diff := cmp.Diff(slices.Sorted(maps.Keys(families)), slices.Sorted(maps.Keys(defaults().Families))); diff != "" {
		t.Errorf("add a case to oracle/configs.py, and run scripts/record-models (-families +recorded):\n%s", diff)
	}
}
