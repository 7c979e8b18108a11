package model

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/gemmtune/gemmtune/internal/safetensors"
	"github.com/gemmtune/gemmtune/internal/workload"
)

// Checkpoint is a model's tensors, without their values. The tensors give the GEMMs, so the model needs no family.
type Checkpoint struct {
	Tensors map[string]safetensors.Tensor
	// Config adds what tensors cannot tell, such as how many experts a token uses. It may be empty.
	Config Config
}

// expertsPerTokenKeys are the keys under which configurations give the number of experts that each token uses.
var expertsPerTokenKeys = []string{
	"num_experts_per_tok", "num_experts_per_token", "experts_per_token", "top_k_experts",
	"moe_k", "moe_top_k", "moe_topk", "num_activated_experts",
}

// Items returns the GEMMs that one GPU runs for the model, as [Config.Items] does. Without a framework, they are those
// of transformers, which runs the tensors as they are stored. The notes are valid even with an error.
func (c Checkpoint) Items(options Options) (items []workload.Item, notes []string, err error) {
	_, modelType, _ := c.Config.languageModel()
	weights, passedOver := readTensors(c)
	n := &network{name: cmp.Or(modelType, "checkpoint"), weights: weights, notes: passedOver}
	if len(weights) == 0 {
		return nil, n.notes, errors.New("the checkpoint has no linear layer that gemmtune can run")
	}

	// If the model has a family, but its configuration does not suit it, the tensors are still enough.
	if known, err := c.Config.network(); err == nil {
		n.learnFrom(known)
	}
	if err := c.complete(n.weights); err != nil {
		return nil, n.notes, fmt.Errorf("config.json: %w", err)
	}

	if options.Type != 0 {
		for i := range n.weights {
			n.weights[i].precision = precision{Type: options.Type}
		}
	}
	if options.Framework == "" {
		options.Framework = Transformers
		n.notef("these are the GEMMs that transformers runs: --framework vllm gives those of vLLM, which fuses layers")
	}
	return n.items(options)
}

// settings returns the values of the language model's configuration, without any family's defaults.
func (c Checkpoint) settings() settings {
	if language, nested := c.Config["text_config"].(map[string]any); nested {
		return settings{values: language}
	}
	return settings{values: c.Config}
}

// hint returns a size from the configuration, or zero if it has none. An unknown model may use the key for something
// else, such as a list, so no value is an error.
func (c Checkpoint) hint(key string) int {
	config := c.settings()
	return config.optionalSize(key)
}

// learnFrom takes from the same model's family what tensors do not show: the heads, the order in which each matrix
// is kept once it is loaded, and an encoder's rows. It passes over each weight whose size is not the family's.
func (n *network) learnFrom(known *network) {
	type place struct {
		inDecoder bool
		block     int
		role      role
	}
	placeOf := func(w weight) place {
		return place{strings.Contains(w.module, "decoder."), blockOf(w.module), w.role}
	}
	sidesOf := func(w weight) [2]int {
		return [2]int{min(w.in.total(), w.out.total()), max(w.in.total(), w.out.total())}
	}

	weightAt := map[place]weight{}
	for _, w := range known.weights {
		weightAt[placeOf(w)] = w
	}

	n.family = known.family
	for i := range n.weights {
		w := &n.weights[i]
		if twin, found := weightAt[placeOf(*w)]; found && sidesOf(twin) == sidesOf(*w) {
			w.in, w.out, w.transposed = twin.in, twin.out, twin.transposed
			w.fixedRows, w.expertsPerToken = twin.fixedRows, twin.expertsPerToken
		}
	}
}

// complete takes from the configuration what no family has given: the heads of keys and values, and the routing.
func (c Checkpoint) complete(weights []weight) error {
	config := c.settings()
	for i := range weights {
		w := &weights[i]
		if hasNoHeads := w.out[0].key == ""; hasNoHeads && (w.role == "k" || w.role == "v") {
			if heads := c.hint("num_key_value_heads"); heads > 0 && w.out.total()%heads == 0 {
				w.out = features{keyHeads(heads, w.out.total()/heads)}
			}
		}

		if w.experts > 0 && w.expertsPerToken == 0 {
			given := slices.IndexFunc(expertsPerTokenKeys, func(key string) bool { return config.value(key) != nil })
			w.expertsPerToken = config.size(expertsPerTokenKeys[max(given, 0)])
		}
		if w.expertsPerToken > w.experts {
			config.failf("each token uses %d experts, but %.120s has only %d", w.expertsPerToken, w.module, w.experts)
		}
	}
	return config.err
}
