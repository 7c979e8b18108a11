package model

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/gemmtune/gemmtune/gemm"
)

// parallelism says how many GPUs share a model, in each of the two ways.
type parallelism struct {
	tensor, expert int
	framework      framework
}

// linear is one GPU's part of a layer.
type linear struct {
	in, out int
	traits
	// expertGPUs is the number of GPUs among which the experts are dealt out. This one has experts/expertGPUs.
	expertGPUs int
	// keepsAllRoutedRows is as in [framework].
	keepsAllRoutedRows bool
}

// countedLinear is a layer, and how many times the model has it.
type countedLinear struct {
	linear
	count int
}

// layersOfOneGPU returns one GPU's distinct layers, in the order of their roles.
func (p parallelism) layersOfOneGPU(weights []weight) ([]countedLinear, error) {
	var layers []countedLinear
	indexOf := map[linear]int{}
	add := func(l linear, count int) {
		if _, found := indexOf[l]; !found {
			indexOf[l] = len(layers)
			layers = append(layers, countedLinear{linear: l})
		}
		layers[indexOf[l]].count += count
	}

	for _, w := range weights {
		l, err := p.divide(w)
		if err != nil {
			return nil, err
		}
		add(l, 1)
		if w.bias && !l.bias && p.framework.firstGPUAddsBias {
			l.bias = true
			add(l, 0) // only the first GPU runs this, and in place of the other
		}
	}

	slices.SortStableFunc(layers, func(a, b countedLinear) int { return a.role.index() - b.role.index() })
	return layers, nil
}

// divide returns one GPU's part of a weight.
func (p parallelism) divide(w weight) (l linear, err error) {
	l = linear{in: w.in.total(), out: w.out.total(), traits: w.traits}
	gpus := p.tensor
	if w.experts > 0 {
		l.expertGPUs, l.keepsAllRoutedRows = p.expert, p.framework.keepsAllRoutedRows
		if gpus, err = p.gpusOfOneExpert(w.experts); err != nil {
			return l, err
		}
	}

	switch split := w.role.row().split; {
	case w.role == "head":
		l.out = ceilDiv(l.out, gpus) // the vocabulary is padded
	case split == byOutputs:
		l.out, err = w.out.share(gpus, w.role)
	case split == byInputs:
		l.in, err = w.in.share(gpus, w.role)
		l.bias = l.bias && gpus == 1 // it must be added once, and not by each GPU
	}
	return l, err
}

// gpusOfOneExpert returns how many GPUs share each expert. The experts are dealt out among the same GPUs that share
// the other layers, or among several such sets of GPUs.
func (p parallelism) gpusOfOneExpert(experts int) (int, error) {
	if experts%p.expert != 0 {
		return 0, fmt.Errorf("the model has %d experts, which %d GPUs cannot share equally", experts, p.expert)
	}
	if p.tensor%p.expert != 0 && p.expert%p.tensor != 0 {
		return 0, fmt.Errorf("one of --tp %d and --ep %d must be a multiple of the other", p.tensor, p.expert)
	}
	return max(p.tensor/p.expert, 1), nil
}

// share returns how many of the features one GPU has. The role is only for the error message.
func (f features) share(gpus int, r role) (n int, err error) {
	for _, p := range f {
		switch {
		case p.units%gpus == 0:
			n += p.units / gpus * p.width
		case p.copied && gpus%p.units == 0:
			n += p.width
		default:
			name := cmp.Or(p.key, "the width of "+string(r))
			return 0, fmt.Errorf("%s is %d, which %d GPUs cannot share equally", name, p.units, gpus)
		}
	}
	return n, nil
}

// rolesWithCopies are those that may have fewer heads, or groups of heads, than there are GPUs.
var rolesWithCopies = []role{"k", "v", "qkv", "mixer_in"}

// notes says where the division of the weights may not be the one that the framework makes.
func (p parallelism) notes(weights []weight) (notes []string) {
	_, blockSide := gemm.Block128x128.Block()

	var unknown, withoutHeads, cutBlocks []string
	for _, w := range weights {
		l, _ := p.divide(w) // layersOfOneGPU has reported any error
		if w.role.index() < 0 && p.tensor > 1 {
			unknown = append(unknown, w.module)
		}
		if slices.Contains(rolesWithCopies, w.role) && !w.out.hasHeads() && p.tensor > 1 {
			withoutHeads = append(withoutHeads, w.module)
		}
		if w.precision.hasBlockScales() && l.in < w.in.total() && l.in%blockSide != 0 {
			cutBlocks = append(cutBlocks, w.module)
		}
	}

	if len(unknown) > 0 {
		notes = append(notes, "--tp leaves whole the layers whose names it does not know: "+summarize(unknown))
	}
	if len(withoutHeads) > 0 {
		notes = append(notes, "--tp divides some layers evenly because their heads are not known, but a framework may "+
			"copy some heads to each GPU: "+summarize(withoutHeads))
	}
	if len(cutBlocks) > 0 {
		notes = append(notes, fmt.Sprintf("--tp %d cuts through the blocks of scales of %s, so a framework may refuse it, "+
			"or run other shapes", p.tensor, summarize(cutBlocks)))
	}
	return notes
}
