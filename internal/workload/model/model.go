// Package model works out the GEMMs of a model's linear layers, from its Hugging Face configuration or its checkpoint.
//
// The work has three steps:
//
//  1. A family (families.go) or a checkpoint's tensors (checkpoint.go) give the model's weights, whole.
//  2. A framework (frameworks.go) fuses them, and parallelism (parallel.go) gives one GPU its part of each.
//  3. Each number of tokens turns those layers into shapes (items.go).
package model

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/workload"
)

// Options describe how a model is run.
type Options struct {
	// Tokens are the numbers of tokens in a forward pass, which are the rows of a layer's input.
	Tokens []TokenRange
	// TensorParallel lists the numbers of GPUs that may share each layer. If it is empty, one GPU has the model.
	TensorParallel []int
	// ExpertParallel is the number of GPUs among which the experts are dealt out. Zero means one.
	ExpertParallel int
	// Training adds the GEMMs for each layer's two gradients.
	Training bool
	// Type, unless it is zero, replaces the types of the model's weights, and their quantization.
	Type      gemm.Type
	Framework Framework
}

// network is a model's weights, whichever input they came from.
type network struct {
	name    string // the start of the items' names
	weights []weight
	family  family // the zero value if the model has none
	notes   []string
}

func (n *network) notef(format string, args ...any) {
	n.notes = append(n.notes, fmt.Sprintf(format, args...))
}

func (n *network) hasExperts() bool {
	return slices.ContainsFunc(n.weights, func(w weight) bool { return w.experts > 0 })
}

func (n *network) hasFP8() bool {
	return slices.ContainsFunc(n.weights, func(w weight) bool { return w.precision.Type.HasScales() })
}

// items returns the GEMMs that one GPU runs, and the notes for the user.
func (n *network) items(options Options) (items []workload.Item, notes []string, err error) {
	if options.Training && n.hasFP8() {
		return nil, nil, errors.New("--training does not go with FP8 weights, because the gradients' types and scales " +
			"depend on the training recipe: add --dtype bf16, or record a cuBLASLt log of the program")
	}
	if options.ExpertParallel > 1 && !n.hasExperts() {
		n.notef("it has no experts, so --ep changes nothing")
	}

	framework := frameworks[options.Framework]
	weights := framework.load(n, options)

	groupSizes := options.TensorParallel
	if len(groupSizes) == 0 {
		groupSizes = []int{1}
	}
	for _, tp := range groupSizes {
		gpus := parallelism{tensor: tp, expert: max(options.ExpertParallel, 1), framework: framework}
		layers, err := gpus.layersOfOneGPU(weights)
		if err != nil {
			return nil, nil, err
		}
		for _, note := range gpus.notes(weights) {
			if !slices.Contains(n.notes, note) {
				n.notes = append(n.notes, note)
			}
		}

		name := printable(n.name)
		if len(groupSizes) > 1 {
			name += fmt.Sprint("-tp", tp)
		}
		items = append(items, itemsOfLayers(name, layers, options)...)
	}
	return items, n.notes, nil
}

// printable replaces the control characters of a name from a user's file with spaces.
func printable(name string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, name)
}
