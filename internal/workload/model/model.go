// Package model works out the GEMMs of a transformer's linear layers from its Hugging Face configuration.
package model

import (
	"fmt"

	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/workload"
)

// Use is how a model is run.
type Use struct {
	Tokens   []Span    // the rows of a forward pass
	TP       int       // the GPUs that share each layer; zero means one
	Training bool      // add the two gradients of each layer
	Type     gemm.Type // zero means the configuration's, or else BF16

	name string // a preset's, to start its items' names with
}

// linear is a layer that maps each token's in features to out.
type linear struct {
	name    string
	in, out int
	count   int // in the whole model, with a block's experts as one
	bias    bool
	byInput bool // its weights are stored in×out, not out×in

	experts, chosen int // how many there are and each token goes to, or zero
}

// items returns the GEMMs of one pass for each number of tokens, each pass as a group. Shapes may repeat.
func (use Use) items(model string, layers []linear) (items []workload.Item) {
	add := func(l linear, rows, count int, label, group string) {
		for _, p := range l.products(rows, use.Training) {
			p.shape.Type = use.Type
			name := fmt.Sprintf("%s-%s%s-%s", model, l.name, p.suffix, label)
			items = append(items, workload.Item{Name: name, Group: group, Shape: p.shape, Count: count})
		}
	}
	for _, tokens := range sizes(use.Tokens) {
		label := fmt.Sprint("t", tokens)
		for _, l := range layers {
			rows, busy := l.share(tokens)
			add(l, rows, l.count*busy, label, model+"-"+label)
		}
	}
	// Routing is never even, so to cover a range an expert needs every size up to all of the tokens.
	for _, rows := range sizes(reach(use.Tokens)) {
		for _, l := range layers {
			if l.experts > 0 {
				add(l, rows, 0, fmt.Sprint("r", rows), "")
			}
		}
	}
	return items
}

// share returns the rows that a layer gets, and how many of its experts get them if routing is even.
func (l linear) share(tokens int) (rows, busy int) {
	if l.experts == 0 {
		return tokens, 1
	}
	busy = min(l.experts, tokens*l.chosen)
	return ceilDiv(tokens*l.chosen, busy), busy
}

type product struct {
	suffix string
	shape  gemm.Shape
}

// products returns Y = X·Wᵀ, and for training dX = dY·W and dW = dYᵀ·X.
func (l linear) products(rows int, training bool) []product {
	forward := gemm.Shape{M: rows, N: l.out, K: l.in, TransB: !l.byInput}
	if l.bias {
		forward.Epilogue = gemm.Bias
	}
	if !training {
		return []product{{"", forward}}
	}
	dX := gemm.Shape{M: rows, N: l.in, K: l.out, TransB: l.byInput}
	dW := gemm.Shape{M: l.out, N: l.in, K: rows, TransA: true}
	if l.byInput {
		dW.M, dW.N = dW.N, dW.M
	}
	return []product{{"", forward}, {"-dgrad", dX}, {"-wgrad", dW}}
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }
