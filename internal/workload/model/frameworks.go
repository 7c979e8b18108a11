package model

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/gemmtune/gemmtune/gemm"
)

// Framework is the program that runs a model. The zero value is a generic one, which ignores quantization.
type Framework string

// The frameworks.
const (
	VLLM         Framework = "vllm"
	Transformers Framework = "transformers"
)

// FrameworkNames are the names that [ParseFramework] accepts.
var FrameworkNames = []string{string(VLLM), string(Transformers)}

// ParseFramework returns the framework of a name, in any case.
func ParseFramework(name string) (Framework, error) {
	if lower := strings.ToLower(name); slices.Contains(FrameworkNames, lower) {
		return Framework(lower), nil
	}
	return "", fmt.Errorf("%.40q is none of %s", name, strings.Join(FrameworkNames, ", "))
}

// framework says how a program turns a model's weights into GEMMs.
type framework struct {
	// adapt changes a weight as the framework does when it loads it.
	adapt   func(*weight, Options)
	fusions []fusion
	// firstGPUAddsBias says that the first GPU adds the bias of a row-parallel layer as an epilogue. Otherwise the
	// bias is added after the GPUs' results have been summed.
	firstGPUAddsBias bool
	// keepsAllRoutedRows says that a GPU's grouped GEMM also has the rows of other GPUs' experts, after its last group.
	keepsAllRoutedRows bool
}

var frameworks = map[Framework]framework{
	"":           {adapt: adaptGenerically, fusions: commonFusions},
	VLLM:         {adapt: adaptToVLLM, fusions: vllmFusions, firstGPUAddsBias: true},
	Transformers: {adapt: adaptToTransformers, keepsAllRoutedRows: true},
}

// load returns a network's weights as the framework holds them.
func (f framework) load(n *network, options Options) []weight {
	weights := slices.Clone(n.weights)
	for i := range weights {
		w := &weights[i]
		f.adapt(w, options)
		if quirk := n.family.quirks[options.Framework]; quirk != nil {
			quirk(w)
		}
		if w.precision.Type.HasScales() {
			w.transposed = false // the FP8 tensor cores of Hopper and Ada need out×in
		}
	}
	return fuse(weights, f.fusions...)
}

func adaptGenerically(w *weight, _ Options) {
	w.transposed = w.transposed && w.experts == 0
}

// vllmVocabularyMultiple is what vLLM pads the vocabulary to, before the GPUs divide it.
const vllmVocabularyMultiple = 64

func adaptToVLLM(w *weight, options Options) {
	w.transposed = false
	w.expertGEMM = grouped
	w.bias = w.bias && !w.precision.hasBlockScales()

	if options.Type == 0 { // vLLM runs an FP32 model in 16 bits, unless it is told the type
		w.precision.Type = narrowed(w.precision.Type)
		w.precision.Out = narrowed(w.precision.Out)
	}
	switch {
	case w.role == "head":
		w.out = plain(ceilDiv(w.out.total(), vllmVocabularyMultiple) * vllmVocabularyMultiple)
	case w.role == "index_k": // it is dequantized, to be fused with index_weights
		w.precision = precision{Type: cmp.Or(w.precision.Out, w.precision.Type)}
	case w.experts > 0 && w.precision.ScaleB == gemm.PerTensor:
		w.precision.ScaleA = gemm.PerTensor
	}
}

func narrowed(t gemm.Type) gemm.Type {
	if t == gemm.F32 {
		return gemm.BF16
	}
	return t
}

func adaptToTransformers(w *weight, _ Options) {
	w.expertGEMM = grouped
	w.bias = w.bias && w.experts == 0 && !w.precision.hasBlockScales() // those kernels leave it to a separate addition
}

// quirks are what each framework does differently in one family. Each function sees every weight.
type quirks map[Framework]func(*weight)

func fp32Router(w *weight) {
	if w.role == "router" && !w.precision.Type.HasScales() { // FP8 was asked for by name
		w.precision = precision{Type: gemm.F32}
	}
}

func routerWithFP32Output(w *weight) {
	if w.role == "router" {
		w.precision.Out = gemm.F32
	}
}

func batchedExperts(w *weight) { w.expertGEMM = batched }
