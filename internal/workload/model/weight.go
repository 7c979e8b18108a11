package model

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/gemmtune/gemmtune/gemm"
)

// weight is the whole weight matrix of a linear layer, or that matrix for all the routed experts of a block.
type weight struct {
	module  string // the layer's path in a checkpoint, such as model.layers.3.self_attn.q_proj
	in, out features
	traits
}

// traits are what a layer has besides its sizes.
type traits struct {
	role       role
	precision  precision
	bias       bool
	transposed bool // the matrix is stored in×out, as in GPT-2's Conv1D, and not out×in, as in torch.nn.Linear
	fixedRows  int  // the rows of its input, if they do not depend on the tokens, as in a speech model's encoder

	// These are zero unless the layer belongs to the routed experts of a mixture of experts.
	experts, expertsPerToken int
	expertGEMM               expertGEMM
}

// expertGEMM says how the routed experts of a block are run.
type expertGEMM int

const (
	oneByOne expertGEMM = iota // each expert that has tokens is a GEMM
	grouped                    // they are one grouped GEMM
	batched                    // they are one batch, in which every expert takes every token
)

// precision holds the fields of a [gemm.Shape] that a layer's types and scales decide.
type precision struct {
	Type, Out      gemm.Type
	ScaleA, ScaleB gemm.Scaling
}

func (p precision) hasBlockScales() bool { return p.ScaleB == gemm.Block128x128 }

// features are a layer's inputs or outputs. A fused layer's outputs have a part for each layer that it holds.
type features []part

// part is a run of features that GPUs can divide only by whole units, such as attention heads.
type part struct {
	units, width int
	key          string // the key of the configuration that gives the units, if there is one
	copied       bool   // whether there may be more GPUs than units, in which case each GPU gets a copy of one
}

// plain returns n features that can be divided anywhere.
func plain(n int) features { return features{{units: n, width: 1}} }

// hasHeads reports whether a configuration has said how the features are divided.
func (f features) hasHeads() bool {
	return slices.ContainsFunc(f, func(p part) bool { return p.key != "" })
}

func (f features) total() (n int) {
	for _, p := range f {
		n += p.units * p.width
	}
	return n
}

// parentOf returns the path of the module that holds a module or a tensor, or "" if there is none.
func parentOf(path string) string { return path[:max(strings.LastIndexByte(path, '.'), 0)] }

// leafOf returns the last word of a path.
func leafOf(path string) string { return path[strings.LastIndexByte(path, '.')+1:] }

func isNumber(word string) bool { return word != "" && strings.Trim(word, "0123456789") == "" }

// blockOf returns the first number in a path, which is the index of its block, or -1 if it has none.
func blockOf(path string) int {
	for word := range strings.SplitSeq(path, ".") {
		if isNumber(word) {
			index, _ := strconv.Atoi(word) // a number that is too long gives the largest int
			return index
		}
	}
	return -1
}

// summarize lists some paths for a message. Those that differ only in their numbers appear once, with * for them.
func summarize(paths []string) string {
	const mostShown = 8

	var patterns []string
	for _, path := range paths {
		words := strings.Split(path, ".")
		for i, word := range words {
			if isNumber(word) {
				words[i] = "*"
			}
		}
		patterns = append(patterns, fmt.Sprintf("%.120s", strings.Join(words, ".")))
	}
	slices.Sort(patterns)
	patterns = slices.Compact(patterns)

	if len(patterns) > mostShown {
		return fmt.Sprintf("%s and %d other names", strings.Join(patterns[:mostShown], ", "), len(patterns)-mostShown)
	}
	return strings.Join(patterns, ", ")
}
