package model

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/workload"
)

// itemsOfLayers returns the GEMMs of one pass through the layers for each token count. Each pass is a group, and
// shapes may repeat.
func itemsOfLayers(modelName string, layers []countedLinear, options Options) []workload.Item {
	var items []workload.Item
	add := func(l linear, rows, count int, label, group string) {
		for _, g := range l.gemms(rows, options.Training) {
			name := fmt.Sprintf("%s-%s%s-%s", modelName, l.role, g.suffix, label)
			items = append(items, workload.Item{Name: name, Group: group, Shape: g.shape, Count: count})
		}
	}

	for _, tokens := range tokenCounts(options.Tokens) {
		label := fmt.Sprint("t", tokens)
		for _, l := range layers {
			rows, calls := l.routeEvenly(tokens)
			add(l.linear, rows, l.count*calls, label, modelName+"-"+label)
		}
	}

	// The passes above do not reach every bucket of the experts' rows. These items fill the gaps. They have a count
	// of 0 and no group, so they add nothing to totals.
	layersWithRows := map[int][]linear{}
	for _, l := range layers {
		for _, rows := range l.possibleExpertRows(options.Tokens) {
			layersWithRows[rows] = append(layersWithRows[rows], l.linear)
		}
	}
	for _, rows := range slices.Sorted(maps.Keys(layersWithRows)) {
		for _, l := range layersWithRows[rows] {
			add(l, rows, 0, fmt.Sprint("r", rows), "")
		}
	}
	return items
}

// routeEvenly returns the rows of a layer's GEMM if the tokens are routed evenly, and how many such GEMMs it runs.
func (l linear) routeEvenly(tokens int) (rows, calls int) {
	if l.experts == 0 || l.expertGEMM == batched {
		return cmp.Or(l.fixedRows, tokens), 1
	}

	routedRows := tokens * l.expertsPerToken
	if !l.keepsAllRoutedRows {
		routedRows = ceilDiv(routedRows, l.expertGPUs)
	}
	if l.expertGEMM == grouped {
		return routedRows, 1
	}
	activeExperts := min(l.localExperts(), routedRows)
	return ceilDiv(routedRows, activeExperts), activeExperts
}

// localExperts returns the number of experts on one GPU.
func (l linear) localExperts() int { return l.experts / l.expertGPUs }

// possibleExpertRows returns the end of each bucket in which the rows of the experts' GEMM may fall, for the ranges
// of more than one number of tokens.
func (l linear) possibleExpertRows(tokens []TokenRange) []int {
	if l.experts == 0 || l.expertGEMM == batched {
		return nil
	}

	var rows []int
	for _, r := range tokens {
		switch {
		case r.First == r.Last:
		case l.expertGEMM == oneByOne:
			// Routing is uneven, so an expert may get any number of rows, from one to all of the tokens.
			rows = append(rows, bucketsOf(TokenRange{1, r.Last}, 1)...)
		case l.expertGPUs > 1 && !l.keepsAllRoutedRows:
			// A GPU's share is uneven too. At the most, every token chooses only experts of this GPU.
			rows = append(rows, bucketsOf(TokenRange{1, r.Last * min(l.expertsPerToken, l.localExperts())}, 1)...)
		default:
			rows = append(rows, bucketsOf(r, l.expertsPerToken)...)
		}
	}
	return sortedSet(rows)
}

// layerGEMM is one of a layer's GEMMs. Its suffix follows the layer's name in the name of an item.
type layerGEMM struct {
	suffix string
	shape  gemm.Shape
}

// gemms returns the layer's forward GEMM, Y = X·Wᵀ. For training it also returns the gradients of the input,
// dX = dY·W, and of the weights, dW = dYᵀ·X.
func (l linear) gemms(rows int, training bool) []layerGEMM {
	p := l.precision
	common := gemm.Shape{Type: p.Type, Out: p.Out, ScaleA: p.ScaleA, ScaleB: p.ScaleB}
	switch {
	case l.experts > 0 && l.expertGEMM == grouped:
		common.Groups = l.localExperts()
	case l.experts > 0 && l.expertGEMM == batched:
		common.Batch = l.localExperts()
	}

	forward := common
	forward.M, forward.N, forward.K, forward.TransB = rows, l.out, l.in, !l.transposed
	if l.bias {
		forward.Epilogue = gemm.Bias
	}
	if !training {
		return []layerGEMM{{"", forward}}
	}

	dX, dW := common, common
	dX.M, dX.N, dX.K, dX.TransB = rows, l.in, l.out, l.transposed
	dW.M, dW.N, dW.K, dW.TransA = l.out, l.in, rows, true
	if l.transposed {
		dW.M, dW.N = dW.N, dW.M
	}
	return []layerGEMM{{"", forward}, {"-dgrad", dX}, {"-wgrad", dW}}
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }
