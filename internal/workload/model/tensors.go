package model

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/gemmtune/gemmtune/gemm"
)

// These match the names of tensors and modules. They are the conventions that checkpoints share, and no model's own.
var (
	// quantizedName matches the tensors in which quantized checkpoints pack a matrix.
	quantizedName = regexp.MustCompile(`(\.weight|\.qweight|\.weight_packed|_proj|_blocks)$`)
	// numberedExpert matches the part of a path that names one expert of many.
	numberedExpert = regexp.MustCompile(`experts\.(expert_)?\d+\.`)
	// stackedExperts matches a module that may hold a matrix for each expert in one tensor.
	stackedExperts = regexp.MustCompile(`(?i)expert|moe`)
	// otherModality matches a module that a multimodal model has beside its language model.
	otherModality = regexp.MustCompile(`vision|visual|audio|image|video|multi_modal|mm_projector|connector|perceiver`)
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
	Checkpoint
	// quantization is empty if the configuration has none, or one that cannot be parsed. The tensors say the most.
	quantization quantization

	weights    []weight
	tokenTable *weight         // the embedding of the tokens, as the head that it may also be
	accounted  map[string]bool // the tensors that are part of a weight, or are in passedOver
	passedOver map[string][]string
}

// readTensors returns a checkpoint's weights, and a note for each kind of tensor that it passed over.
func readTensors(c Checkpoint) (weights []weight, notes []string) {
	r := tensorReader{Checkpoint: c, accounted: map[string]bool{}, passedOver: map[string][]string{}}
	if q, err := parseQuantization(c.Config.quantizationConfig()); err == nil {
		r.quantization = q
	}

	names := slices.Sorted(maps.Keys(c.Tensors))
	for _, name := range names {
		if reason := r.read(name); reason != "" {
			r.accounted[name] = true
			r.passedOver[reason] = append(r.passedOver[reason], name)
		}
	}
	r.addTiedHead()
	r.setFP8Outputs()

	for _, name := range names {
		reason := "tensors that do not look like a linear layer's matrix"
		if len(r.Tensors[name].Shape) < 2 {
			reason = "vectors, such as those of norms"
		}
		if !r.accounted[name] {
			r.passedOver[reason] = append(r.passedOver[reason], name)
		}
	}
	for _, reason := range slices.Sorted(maps.Keys(r.passedOver)) {
		notes = append(notes, fmt.Sprintf("passed over the %s: %s", reason, summarize(r.passedOver[reason])))
	}
	return fuse(gatherExperts(r.oriented()), expertFusion), notes
}

// read adds a tensor to the weights if it is a linear layer's matrix. If it is to be passed over for a reason of its
// own, read returns what to call such tensors.
func (r *tensorReader) read(name string) (reason string) {
	tensor := r.Tensors[name]
	module := strings.TrimSuffix(name, ".weight")
	elementType, canMultiply := tensorTypes[tensor.Type]
	blocks := r.hint("num_hidden_layers")

	isMultimodal := r.Config["text_config"] != nil || r.Config["vision_config"] != nil
	hasExtraBlocks := r.hint("num_nextn_predict_layers") > 0
	switch {
	case isMultimodal && otherModality.MatchString(module):
		return "tensors outside the language model"
	case unusedModule.MatchString(module) || hasExtraBlocks && blocks > 0 && blockOf(module) >= blocks:
		return "poolers and layers for multi-token prediction"
	case len(tensor.Shape) < 2:
		return ""
	case !canMultiply && quantizedName.MatchString(name):
		return "matrices of integers or of packed 4-bit values, which gemmtune cannot run"
	}

	isMatrix := len(tensor.Shape) == 2 && module != name
	isStack := len(tensor.Shape) == 3 && stackedExperts.MatchString(module) && !isCompanion(name) && !strings.Contains(name, "conv")
	if !canMultiply || !isMatrix && !isStack {
		return ""
	}
	if slices.Min(tensor.Shape) < 1 || slices.Max(tensor.Shape) > maxSize {
		return fmt.Sprint("matrices with a size that is not from 1 to ", maxSize)
	}

	sides := tensor.Shape[len(tensor.Shape)-2:]
	w := weight{module: module, out: plain(sides[0]), in: plain(sides[1])}
	w.precision.Type = elementType
	w.role = roleOf(module, isStack || numberedExpert.MatchString(module))
	if isStack {
		w.experts = tensor.Shape[0]
	}
	if r.isTable(w) {
		return "embeddings"
	}

	_, w.bias = r.companion(module, "bias")
	if elementType.HasScales() {
		if unsupported := r.setScales(&w); unsupported != "" {
			return unsupported + ", which gemmtune cannot run"
		}
	}
	r.accounted[name] = true
	r.weights = append(r.weights, w)
	return ""
}

// isTable reports whether a matrix is an embedding, and remembers the tokens' own.
func (r *tensorReader) isTable(w weight) bool {
	hasRowForEachToken := w.out.total() == r.hint("vocab_size") && blockOf(w.module) < 0 && w.role.index() < 0
	if !hasRowForEachToken && !tableLeaf.MatchString(leafOf(w.module)) {
		return false
	}
	isLargest := r.tokenTable == nil || w.out.total() > r.tokenTable.out.total()
	if isLargest && !notForTokens.MatchString(leafOf(w.module)) {
		r.tokenTable = &w
	}
	return true
}

// addTiedHead adds the head of a model that multiplies by its embedding, and so stores no matrix for the head.
func (r *tensorReader) addTiedHead() {
	hasHead := slices.ContainsFunc(r.weights, func(w weight) bool { return w.role == "head" })
	if hasHead || r.tokenTable == nil || !classWithHead.MatchString(r.Config.class()) {
		return
	}

	head := *r.tokenTable
	head.role = "head"
	for name, tensor := range r.Tensors {
		if leafOf(name) == "bias" && blockOf(name) < 0 && !r.accounted[name] && slices.Equal(tensor.Shape, []int{head.out.total()}) {
			head.bias = true
			r.accounted[name] = true
		}
	}
	r.weights = append(r.weights, head)
}

// oriented returns the weights, with the sides swapped in those that are stored in×out.
//
// The length of a bias shows which side is the output. So does the model's hidden size, for a stack of experts.
// Where they do not tell, as in a square matrix, the order is that of the other layers of the same kind.
func (r *tensorReader) oriented() []weight {
	hidden := r.hint("hidden_size")
	isTransposed := func(w weight) bool {
		rows, cols := w.out.total(), w.in.total()
		bias, _ := r.companion(w.module, "bias")
		switch {
		case rows == cols:
			return false
		case w.experts == 0:
			return slices.Equal(bias.Shape, []int{cols})
		case w.role.row().split == byInputs:
			return cols == hidden
		}
		return rows == hidden
	}

	var stacksAreTransposed, othersAreTransposed bool
	for _, w := range r.weights {
		if isTransposed(w) {
			stacksAreTransposed = stacksAreTransposed || w.experts > 0
			othersAreTransposed = othersAreTransposed || w.experts == 0
		}
	}

	weights := slices.Clone(r.weights)
	for i := range weights {
		w := &weights[i]
		isSquareInBlock := w.in.total() == w.out.total() && blockOf(w.module) >= 0
		if w.experts > 0 {
			w.transposed = stacksAreTransposed
		} else {
			w.transposed = isTransposed(*w) || othersAreTransposed && isSquareInBlock
		}
		if w.transposed {
			w.in, w.out = w.out, w.in
		}
	}
	return weights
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
