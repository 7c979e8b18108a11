package model

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/safetensors"
)

// These match the names of tensors and modules. They are the conventions that checkpoints share, and no model's own.
var (
	// quantizedName matches the tensors in which quantized checkpoints pack a matrix.
	quantizedName = regexp.MustCompile(`(\.weight|\.qweight|\.weight_packed|_proj|_blocks)$`)
	// numberedExpert matches the part of a path that names one expert of many.
	numberedExpert = regexp.MustCompile(`experts\.(expert_)?\d+\.`)
	// stackedExperts matches a module that may hold a matrix for each expert in one tensor.
	stackedExperts = regexp.MustCompile(`(?i)expert|moe|(in|out)put_linear`)
	// notAStack matches the other tensors of three dimensions that such a module may have.
	notAStack = regexp.MustCompile(`bias$|scale|conv|shared_expert`)
	// otherModality matches a module that a multimodal model has beside its language model.
	otherModality = regexp.MustCompile(`vision|visual|audio|image|video|multi_modal|projector|connector|perceiver`)
	// unusedModule matches the modules that predict more than the next token, and those that see one token of a sequence.
	unusedModule = regexp.MustCompile(`(^|\.)(mtp\w*|pooler|seq_relationship)(\.|$)`)
	// tableLeaf matches the last word of a table whose rows are looked up, and not multiplied.
	tableLeaf = regexp.MustCompile(`(?i)^(embed_(tokens\w*|positions|in)|(\w+_)?emb(ed|eddings?)?|wte|wpe|shared|\w+_bias)$`)
	// notForTokens matches the last word of a table that cannot be the one which a head shares.
	notForTokens = regexp.MustCompile(`pos|wpe|type|per_layer|bias`)
)

// tensorTypes maps the types of safetensors that gemmtune can multiply.
var tensorTypes = map[string]gemm.Type{
	"BF16": gemm.BF16, "F16": gemm.F16, "F32": gemm.F32, "F8_E4M3": gemm.E4M3, "F8_E5M2": gemm.E5M2,
}

// tensorReader finds the weights among a checkpoint's tensors.
type tensorReader struct {
	tensors map[string]safetensors.Tensor
	hints
	hasLanguageModel bool // whether the tensors of the language model are in a module of that name

	weights    []weight
	companions map[string]bool // the biases and scales that belong to a weight
	unscaled   []string        // the FP8 modules that have no scales

	tokenTable       *weight // the embedding of the tokens, as the head that it may also be
	hasUnnamedTable  bool    // whether a matrix of an unknown name has a row for each token, and so may be the head
	hasQuantizedHead bool    // whether a head was passed over
}

// These say why a tensor is no weight. Each completes "passed over the".
const (
	otherModalityTensors = "tensors outside the language model"
	unusedTensors        = "poolers and layers for multi-token prediction"
	vectorTensors        = "vectors, such as those of norms"
	tableTensors         = "embeddings"
	packedTensors        = "matrices of packed 4-bit values, integers or other types that gemmtune cannot run"
	misshapenTensors     = "matrices that are empty or too large"
	otherTensors         = "tensors that do not look like a linear layer's matrix"
)

// readTensors returns a checkpoint's weights, and a note for each kind of tensor that it passed over.
func readTensors(c Checkpoint, h hints) (weights []weight, notes []string) {
	names := slices.Sorted(maps.Keys(c.Tensors))
	r := tensorReader{tensors: c.Tensors, hints: h, companions: map[string]bool{}}
	r.hasLanguageModel = slices.ContainsFunc(names, isInLanguageModel)

	reasonOf := map[string]string{}
	for _, name := range names {
		if reason, isWeight := r.read(name); !isWeight {
			reasonOf[name] = reason
		}
	}
	notes = r.addTiedHead()
	r.setFP8Outputs()

	passedOver := map[string][]string{}
	for name, reason := range reasonOf {
		if !r.companions[name] {
			passedOver[reason] = append(passedOver[reason], name)
		}
	}
	for _, reason := range slices.Sorted(maps.Keys(passedOver)) {
		notes = append(notes, fmt.Sprintf("passed over the %s: %s", reason, summarize(passedOver[reason])))
	}
	if len(r.unscaled) > 0 {
		notes = append(notes, "found no scales for some FP8 matrices, and assumes one for each: "+summarize(r.unscaled))
	}
	return fuse(gatherExperts(r.oriented()), expertFusion), notes
}

func isInLanguageModel(path string) bool { return strings.Contains("."+path, ".language_model.") }

// read adds a tensor to the weights if it is a linear layer's matrix, and otherwise says why it is not.
func (r *tensorReader) read(name string) (reason string, isWeight bool) {
	tensor := r.tensors[name]
	module := strings.TrimSuffix(name, ".weight")
	elementType, canMultiply := tensorTypes[tensor.Type]
	_, isBitsAndBytes := r.tensors[name+".absmax"] // it may pack its values into any type
	isMatrix := len(tensor.Shape) == 2 && module != name
	isStack := len(tensor.Shape) == 3 && isStackOfExperts(name)

	switch {
	case r.isOtherModality(module):
		return otherModalityTensors, false
	case unusedModule.MatchString(module) || r.hasExtraBlocks && r.blocks > 0 && blockOf(module) >= r.blocks:
		return unusedTensors, false
	case len(tensor.Shape) < 2:
		return vectorTensors, false
	case isBitsAndBytes || !canMultiply && quantizedName.MatchString(name):
		r.hasQuantizedHead = r.hasQuantizedHead || roleOf(parentOf(name), false) == "head"
		return packedTensors, false
	case !canMultiply || !isMatrix && !isStack:
		return otherTensors, false
	case slices.Min(tensor.Shape) < 1 || slices.Max(tensor.Shape) > maxSize:
		return misshapenTensors, false
	}

	sides := tensor.Shape[len(tensor.Shape)-2:]
	w := weight{module: module, out: plain(sides[0]), in: plain(sides[1])}
	w.precision.Type = elementType
	w.role = roleOf(module, isStack || numberedExpert.MatchString(module))
	if isStack {
		w.experts = tensor.Shape[0]
	}
	if r.takeTable(w) {
		return tableTensors, false
	}

	_, w.bias = r.takeCompanion(module, "bias")
	if elementType.HasScales() {
		if unsupported := r.setScales(&w); unsupported != "" {
			r.hasQuantizedHead = r.hasQuantizedHead || w.role == "head"
			return unsupported + ", which gemmtune cannot run", false
		}
	}
	r.weights = append(r.weights, w)
	return "", true
}

// isStackOfExperts reports whether a tensor of three dimensions holds a matrix for each routed expert.
func isStackOfExperts(name string) bool {
	return stackedExperts.MatchString(name) && !notAStack.MatchString(name)
}

func (r *tensorReader) isOtherModality(module string) bool {
	if r.hasLanguageModel {
		return !isInLanguageModel(module) && !strings.Contains(module, "lm_head") && roleOf(module, false) != "head"
	}
	return r.isMultimodal && otherModality.MatchString(module)
}

// takeTable reports whether a matrix is an embedding, and remembers the tokens' own.
func (r *tensorReader) takeTable(w weight) bool {
	leaf := leafOf(w.module)
	if !tableLeaf.MatchString(leaf) {
		if w.out.total() != r.vocabulary || blockOf(w.module) >= 0 || w.role.index() >= 0 {
			return false
		}
		r.hasUnnamedTable = true
	}

	isLargest := r.tokenTable == nil || w.out.total() > r.tokenTable.out.total()
	if isLargest && !notForTokens.MatchString(leaf) {
		r.tokenTable = &w
	}
	return true
}

// addTiedHead adds the head of a model that multiplies by its embedding, and so stores no matrix for the head. If the
// model has an embedding but gets no head, it returns a note.
func (r *tensorReader) addTiedHead() (notes []string) {
	hasHead := slices.ContainsFunc(r.weights, func(w weight) bool { return w.role == "head" })
	if hasHead || r.hasQuantizedHead || r.tokenTable == nil {
		return nil
	}
	if !r.classHasHead || r.isUntied && !r.hasUnnamedTable {
		return []string{"found no vocabulary head, among the tensors or in the name of the class"}
	}

	head := *r.tokenTable
	head.role = "head"
	for name, tensor := range r.tensors {
		if leafOf(name) == "bias" && blockOf(name) < 0 && !r.companions[name] && slices.Equal(tensor.Shape, []int{head.out.total()}) {
			head.bias = true
			r.companions[name] = true
		}
	}
	r.weights = append(r.weights, head)
	return nil
}

// oriented returns the weights, with the sides swapped in those that are stored in×out.
//
// A square matrix cannot show its order, so it takes that of the model's other layers. Likewise, a model stores all of
// its stacks of experts in one order, so one stack that shows it decides for all.
func (r *tensorReader) oriented() []weight {
	stacksAreTransposed := slices.ContainsFunc(r.weights, func(w weight) bool { return w.experts > 0 && r.hiddenSizeIsSwapped(w) })
	squaresAreTransposed := slices.ContainsFunc(r.weights, r.biasIsSwapped)

	weights := slices.Clone(r.weights)
	for i := range weights {
		w := &weights[i]
		switch {
		case w.experts > 0:
			w.transposed = stacksAreTransposed
		case w.role == "router":
			w.transposed = r.hiddenSizeIsSwapped(*w)
		case w.in.total() == w.out.total():
			w.transposed = squaresAreTransposed && blockOf(w.module) >= 0
		default:
			w.transposed = r.biasIsSwapped(*w)
		}
		if w.transposed {
			w.in, w.out = w.out, w.in
		}
	}
	return weights
}

// biasIsSwapped reports whether a weight's bias has the length of what was taken for its input, and not its output.
func (r *tensorReader) biasIsSwapped(w weight) bool {
	return w.in.total() != w.out.total() && slices.Equal(r.tensors[w.module+".bias"].Shape, []int{w.in.total()})
}

// hiddenSizeIsSwapped reports whether a weight has the model's hidden size only on the wrong side. A row-parallel
// layer's output has that size, and any other's input.
func (r *tensorReader) hiddenSizeIsSwapped(w weight) bool {
	right, wrong := w.in.total(), w.out.total()
	if w.role.row().split == byInputs {
		right, wrong = wrong, right
	}
	return wrong == r.hidden && right != r.hidden
}

// gatherExperts turns the weights of a block's numbered experts into one weight for each of their layers.
func gatherExperts(weights []weight) (gathered []weight) {
	type layer struct {
		module  string
		in, out int
		traits
	}
	indexOf := map[layer]int{}
	for _, w := range weights {
		if w.experts > 0 || !numberedExpert.MatchString(w.module) {
			gathered = append(gathered, w)
			continue
		}

		w.module = numberedExpert.ReplaceAllString(w.module, "experts.0.")
		key := layer{w.module, w.in.total(), w.out.total(), w.traits}
		if _, found := indexOf[key]; !found {
			indexOf[key] = len(gathered)
			gathered = append(gathered, w)
		}
		gathered[indexOf[key]].experts++
	}
	return gathered
}
