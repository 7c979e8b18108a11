package model

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"

	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/workload"
)

// Config is a Hugging Face config.json, as encoding/json decodes it.
type Config map[string]any

// classWithHead matches the names of the model classes that end in a projection to the vocabulary.
// It also matches "", because a configuration that names no class is assumed to have that projection.
var classWithHead = regexp.MustCompile(`^$|CausalLM|MaskedLM|LMHead|Generation|PreTraining`)

// Items returns the GEMMs that one GPU runs for the model. Their shapes may repeat. The notes tell the user how these
// GEMMs differ from those that the real model runs.
func (c Config) Items(options Options) (items []workload.Item, notes []string, err error) {
	n, err := c.network()
	if err != nil {
		return nil, nil, err
	}
	return c.itemsOf(n, options)
}

// itemsOf is Items, for the configuration's own network.
func (c Config) itemsOf(n *network, options Options) (items []workload.Item, notes []string, err error) {
	if err := c.setPrecisions(n, options); err != nil {
		return nil, nil, err
	}
	if options.Framework == "" && (n.hasExperts() || c.quantizationConfig() != nil) {
		n.notef("--framework vllm or --framework transformers gives the GEMMs as they really run, " +
			"with any quantization, and with any experts as one grouped GEMM")
	}
	return n.items(options)
}

// network returns the weights of the model's family, without their precisions.
func (c Config) network() (*network, error) {
	language, modelType, nested := c.languageModel()
	familyName, err := findFamily(modelType, language.class())
	if err != nil {
		return nil, err
	}

	b := builder{
		settings: newSettings(language, familyName, nested),
		family:   families[familyName],
		hasHead:  classWithHead.MatchString(c.class()),
	}
	b.addModel()
	if b.err != nil {
		return nil, b.err
	}

	n := &network{name: cmp.Or(modelType, familyName), weights: b.weights, family: b.family}
	if nested {
		n.notef("only its language model is read")
	}
	return n, nil
}

// setPrecisions gives each of a network's weights its types and scales. It removes those that gemmtune cannot run.
func (c Config) setPrecisions(n *network, options Options) error {
	unquantized := precision{Type: options.Type}
	if options.Type == 0 {
		language, _, _ := c.languageModel()
		named, err := namedType(c, language)
		if err != nil {
			return fmt.Errorf("dtype: %w; --dtype overrides it", err)
		}
		unquantized.Type = cmp.Or(named, gemm.BF16)
	}
	for i := range n.weights {
		n.weights[i].precision = unquantized
	}

	switch {
	case c.quantizationConfig() == nil:
		return nil
	case options.Framework == "" || options.Type != 0:
		n.notef("%s", unreadQuantizationNote(unquantized.Type))
		return nil
	}

	q, err := parseQuantization(c.quantizationConfig())
	if err != nil {
		return fmt.Errorf("quantization_config: %w; give the checkpoint's folder instead, or --dtype", err)
	}
	q.apply(n)
	if len(n.weights) == 0 {
		return errors.New("all of its layers are quantized in a way that gemmtune cannot run")
	}
	q.noteDequantizing(n, options.Framework)
	return nil
}

// languageModel returns the configuration and the model_type of the language model. A multimodal model nests that
// configuration under text_config. For any other model it is c itself.
func (c Config) languageModel() (language Config, modelType string, nested bool) {
	language, nested = c["text_config"].(map[string]any)
	if !nested {
		return c, c.modelType(), false
	}
	return language, cmp.Or(language.modelType(), defaults().TextModelTypes[c.modelType()], c.modelType()+"_text"), true
}

// quantizationConfig returns the value of quantization_config, or nil if there is none.
func (c Config) quantizationConfig() any {
	if language, _, _ := c.languageModel(); c["quantization_config"] == nil {
		return language["quantization_config"]
	}
	return c["quantization_config"]
}

// modelType returns the model_type, or "" if it is missing or is not a string.
func (c Config) modelType() string {
	name, _ := c["model_type"].(string)
	return name
}

// class returns the name of the model's class in the transformers library, such as LlamaForCausalLM, or "".
func (c Config) class() string {
	classes, _ := c["architectures"].([]any)
	if len(classes) == 0 {
		return ""
	}
	name, _ := classes[0].(string)
	return name
}

// unreadQuantizationNote says what became of a quantization_config, given the type of the model's GEMMs.
func unreadQuantizationNote(t gemm.Type) string {
	if t.HasScales() {
		return "its quantization_config is not read, so its checkpoint may have other scales than these shapes"
	}
	return "its quantization_config is not read, so these are the shapes of the unquantized model"
}

// parseUnquantizedType parses a configuration's own type. It refuses FP8, because the shapes would need a guess at
// the checkpoint's scales.
func parseUnquantizedType(name string) (gemm.Type, error) {
	t, err := ParseType(name)
	if err == nil && t.HasScales() {
		return 0, fmt.Errorf("%.40q does not say how the weights are scaled", name)
	}
	return t, err
}

// namedType returns the first type that the configurations name, under dtype or torch_dtype. It returns zero if
// none of them sets either key. A value that is not a string is an error, unless another value names the type.
func namedType(configs ...Config) (gemm.Type, error) {
	var notAName error
	for _, config := range configs {
		for _, key := range []string{"dtype", "torch_dtype"} {
			name, isString := config[key].(string)
			if name != "" {
				return parseUnquantizedType(name)
			}
			if !isString && config[key] != nil && notAName == nil {
				notAName = fmt.Errorf("%.40s is not the name of a type, such as bfloat16", asJSON(config[key]))
			}
		}
	}
	return 0, notAName
}
