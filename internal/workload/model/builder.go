package model

import (
	"fmt"
	"strings"
)

// maxBlocks bounds a model's blocks, because each has weights of its own.
const maxBlocks = 4096

// builder collects the weights of a family's model from its configuration.
type builder struct {
	settings
	family  family
	hasHead bool // whether the model ends in a projection to the vocabulary
	weights []weight

	block     int    // the index of the block that is being added
	blockPath string // its path, with a dot at the end, or "" outside the blocks
}

// sublayer adds the weights of one part of a model, such as a block's attention.
type sublayer func(*builder)

func (b *builder) hidden() features { return plain(b.size("hidden_size")) }

// addModel adds all of the family's weights.
func (b *builder) addModel() {
	b.hidden() // if a file has no sizes at all, this is the one to name
	if b.family.prepare != nil {
		b.family.prepare(b)
	}
	b.addBlocks("model.layers", "num_hidden_layers", b.family.block)

	if b.family.rest != nil {
		b.family.rest(b)
	} else {
		b.addHead(false)
	}
	if b.flag("add_cross_attention") {
		b.failf("a model with add_cross_attention is not supported")
	}
}

// addBlocks adds as many blocks as a key says, each from the same sublayer.
func (b *builder) addBlocks(path, countKey string, addBlock sublayer) {
	count := b.size(countKey)
	if count > maxBlocks {
		b.failf("%s is %d, which is over the limit of %d", b.usualKey(countKey), count, maxBlocks)
	}
	for b.block = 0; b.block < count && b.err == nil; b.block++ {
		b.blockPath = fmt.Sprintf("%s.%d.", path, b.block)
		addBlock(b)
	}
	b.blockPath = ""
}

// add adds a layer. It returns the weight for more traits to be set, which must be done before the next call.
func (b *builder) add(r role, in, out features, bias bool) *weight {
	b.weights = append(b.weights, weight{module: b.moduleOf(r), in: in, out: out, traits: traits{role: r, bias: bias}})
	return &b.weights[len(b.weights)-1]
}

// moduleOf returns the path that a layer of the current block has in the family's checkpoints.
func (b *builder) moduleOf(r role) string {
	dotted := "." + b.blockPath + r.row().module + "."
	for _, words := range b.family.renames {
		dotted = strings.Replace(dotted, "."+words.usual+".", "."+words.own+".", 1)
	}
	return strings.Trim(dotted, ".")
}

// addHead adds the projection to the vocabulary, if the model has one.
func (b *builder) addHead(bias bool) {
	if b.hasHead {
		b.add("head", b.hidden(), plain(b.size("vocab_size")), bias)
	}
}

// edited returns a sublayer that changes each weight that another adds.
func edited(add sublayer, edit func(*builder, *weight)) sublayer {
	return func(b *builder) {
		first := len(b.weights)
		add(b)
		for i := first; i < len(b.weights); i++ {
			edit(b, &b.weights[i])
		}
	}
}

// storedFused returns a sublayer whose checkpoints store some of another's weights as one matrix.
func storedFused(add sublayer, fusions ...fusion) sublayer {
	return func(b *builder) {
		first := len(b.weights)
		add(b)
		b.weights = append(b.weights[:first], fuse(b.weights[first:], fusions...)...)
		for i := first; i < len(b.weights); i++ {
			b.weights[i].module = b.moduleOf(b.weights[i].role)
		}
	}
}

// condition is a question about a model, or about the block that is being added.
type condition func(*builder) bool

func always(*builder) bool { return true }
func never(*builder) bool  { return false }

// isSet returns the condition that a boolean key is true.
func isSet(key string) condition { return func(b *builder) bool { return b.flag(key) } }

// isPositive returns the condition that a size is given, and is not zero.
func isPositive(key string) condition {
	return func(b *builder) bool { return b.optionalSize(key) > 0 }
}

// either returns a sublayer that is the first where a condition holds, and otherwise the second.
func either(holds condition, first, second sublayer) sublayer {
	return func(b *builder) {
		if holds(b) {
			first(b)
		} else {
			second(b)
		}
	}
}

// when returns a sublayer that is there only where a condition holds.
func when(holds condition, add sublayer) sublayer { return either(holds, add, all()) }

// all returns a sublayer that is made of several.
func all(sublayers ...sublayer) sublayer {
	return func(b *builder) {
		for _, add := range sublayers {
			add(b)
		}
	}
}
