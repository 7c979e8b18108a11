package model

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/workload"
)

// Config is a config.json, as encoding/json decodes it.
type Config map[string]any

func (c Config) text(key string) string {
	text, _ := c[key].(string)
	return text
}

// elementType returns the type that the first of the configurations to name one gives, or BF16 if none has a dtype.
func elementType(configs ...Config) (gemm.Type, error) {
	var notAName error
	for _, config := range configs {
		for _, key := range []string{"dtype", "torch_dtype"} {
			name, isString := config[key].(string)
			if name != "" {
				return ParseType(name)
			}
			if !isString && config[key] != nil && notAName == nil {
				notAName = fmt.Errorf("%.40s is not the name of a type, such as bfloat16", asJSON(config[key]))
			}
		}
	}
	if notAName != nil {
		return 0, notAName
	}
	return gemm.BF16, nil
}

// class returns the model's class in transformers, such as LlamaForCausalLM, or "".
func (c Config) class() (name string) {
	if classes, _ := c["architectures"].([]any); len(classes) > 0 {
		name, _ = classes[0].(string)
	}
	return name
}

// predicts matches the classes that end in a projection to the vocabulary, or the lack of a class.
var predicts = regexp.MustCompile(`^$|CausalLM|MaskedLM|LMHead|Generation|PreTraining`)

// Items returns one GPU's GEMMs, in which shapes may repeat, and notes on how they differ from those that the model runs.
func (c Config) Items(use Use) (items []workload.Item, notes []string, err error) {
	text, modelType := c, c.text("model_type")
	inner, nested := c["text_config"].(map[string]any)
	if nested {
		text = inner
		modelType = cmp.Or(text.text("model_type"), modelType+"_text")
	}
	f, err := familyOf(modelType, text.class())
	if err != nil {
		return nil, nil, err
	}
	b := builder{config: Config{}, tp: max(use.TP, 1), predicts: predicts.MatchString(c.class())}
	if nested { // only there does transformers leave out the main sizes when they are its defaults
		maps.Copy(b.config, f.nestedDefaults)
		notes = append(notes, "only its language model is read")
	}
	maps.Copy(b.config, f.defaults)
	maps.Copy(b.config, text)
	if c["quantization_config"] != nil || text["quantization_config"] != nil {
		notes = append(notes, "quantization is not supported, so these are the shapes of the unquantized model")
	}
	if f.build(&b); b.flag("add_cross_attention") {
		b.failf("an architecture with add_cross_attention is unknown")
	}
	if b.err != nil {
		return nil, nil, b.err
	}
	if use.Type == 0 {
		if use.Type, err = elementType(c, text); err != nil {
			return nil, nil, fmt.Errorf("dtype: %w; --dtype overrides it", err)
		}
	}
	return use.items(cmp.Or(use.name, modelType), b.layers), notes, nil
}

var notInClass = strings.NewReplacer("_text", "", "_", "", "-", "")

// familyOf refuses a class from another family too, since code of its own may have other layers.
func familyOf(modelType, class string) (family, error) {
	f, known := families[modelType]
	if known && (class == "" || strings.HasPrefix(strings.ToLower(class), notInClass.Replace(modelType))) {
		return f, nil
	}
	if class != "" {
		class = fmt.Sprintf(" and class %.60q", class)
	}
	return f, fmt.Errorf("the architecture with model_type %.40q%s is unknown: the known types are %s",
		modelType, class, strings.Join(slices.Sorted(maps.Keys(families)), ", "))
}

// builder gathers layers from a configuration. After a mistake it goes on with harmless figures, and keeps the first error.
type builder struct {
	config   Config
	tp       int
	predicts bool
	layers   []linear
	err      error
}

func (b *builder) failf(format string, args ...any) {
	b.err = cmp.Or(b.err, fmt.Errorf(format, args...))
}

// size returns a figure that must be given.
func (b *builder) size(key string) int {
	size := b.optional(key)
	if size == 0 {
		b.failf("%s is missing or zero", key)
	}
	return max(size, 1)
}

// optional returns a figure, or zero if it is left out or null.
func (b *builder) optional(key string) int { return b.whole(key, b.config[key]) }

func (b *builder) whole(key string, value any) int {
	switch n := value.(type) {
	case nil:
		return 0
	case int:
		return n
	case float64:
		if 0 <= n && n <= maxFigure && n == float64(int(n)) {
			return int(n)
		}
	}
	b.failf("%s is %.40s, which is not a whole number from 0 to %d", key, asJSON(value), maxFigure)
	return 0
}

// listed returns the numbers in a list.
func (b *builder) listed(key string) map[int]bool {
	list, ok := b.config[key].([]any)
	if !ok && b.config[key] != nil {
		b.failf("%s is %.40s, which is not a list", key, asJSON(b.config[key]))
	}
	numbers := map[int]bool{}
	for _, value := range list {
		numbers[b.whole(key, value)] = true
	}
	return numbers
}

func (b *builder) flag(key string) bool {
	set, ok := b.config[key].(bool)
	if !ok && b.config[key] != nil {
		b.failf("%s is %.40s, which is neither true nor false", key, asJSON(b.config[key]))
	}
	return set
}

func asJSON(value any) []byte {
	text, _ := json.Marshal(value) // it came from JSON
	return text
}
