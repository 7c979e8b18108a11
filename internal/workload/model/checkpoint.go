package model

import (
	"cmp"
	"errors"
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

// Items returns the GEMMs that one GPU runs for the model, as [Config.Items] does. Without a framework, they are those
// of transformers, which runs the tensors as they are stored. The notes are valid even with an error.
func (c Checkpoint) Items(options Options) (items []workload.Item, notes []string, err error) {
	h := hintsOf(c.Config)
	_, modelType, _ := c.Config.languageModel()
	n := &network{name: cmp.Or(modelType, "checkpoint")}
	n.weights, n.notes = readTensors(c, h)

	// If the model has a family, but its configuration does not suit it, the tensors are still enough.
	if known, err := c.Config.network(); err == nil {
		n.learnFrom(known)
	}
	n.findHeads(h)
	n.findRouting(h)
	if len(n.weights) == 0 {
		return nil, n.notes, errors.New("the checkpoint has no linear layer that gemmtune can run")
	}

	if options.Framework == "" {
		options.Framework = Transformers
		n.notef("these are the GEMMs that transformers runs: --framework vllm gives those of vLLM, which fuses layers")
	}
	if options.Type == 0 {
		h.quantization.noteDequantizing(n, options.Framework)
		return n.items(options)
	}
	for i := range n.weights {
		n.weights[i].precision = precision{Type: options.Type}
	}
	return n.items(options)
}

// learnFrom takes from the same model's family what tensors do not show: the heads, the order in which each matrix
// is kept once it is loaded, and an encoder's rows. A weight whose size is not the family's stays as it is.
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

// findHeads divides attention's projections into the heads that the configuration gives, where no family has.
func (n *network) findHeads(h hints) {
	heads, kvHeads := h.heads, cmp.Or(h.kvHeads, h.heads)
	for i := range n.weights {
		w := &n.weights[i]
		width := w.out.total()
		switch {
		case w.out.hasHeads() || kvHeads == 0:
		case (w.role == "k" || w.role == "v") && width%kvHeads == 0:
			w.out = features{keyHeads(kvHeads, width/kvHeads)}
		case w.role == "qkv" && heads > 0 && width%(heads+2*kvHeads) == 0:
			headDim := width / (heads + 2*kvHeads)
			queries := part{units: heads, width: headDim, key: "num_attention_heads"}
			w.out = features{queries, keyHeads(kvHeads, headDim), keyHeads(kvHeads, headDim)}
		}
	}
}

// findRouting says how many experts a token uses, where no family has. It removes the experts for which that is not
// known, with a note.
func (n *network) findRouting(h hints) {
	var kept []weight
	var unrouted []string
	for _, w := range n.weights {
		if w.experts > 0 {
			w.expertsPerToken = cmp.Or(w.expertsPerToken, h.expertsPerToken)
			if w.expertsPerToken == 0 || w.expertsPerToken > w.experts {
				unrouted = append(unrouted, w.module)
				continue
			}
		}
		kept = append(kept, w)
	}

	n.weights = kept
	if len(unrouted) > 0 {
		n.notef("passed over some experts, which need a num_experts_per_tok in config.json that is at most their number: %s",
			summarize(unrouted))
	}
}
