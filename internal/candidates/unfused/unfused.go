// Package unfused offers SiLU and SwiGLU as two launches: another family's GEMM, which is called the inner one, and
// then an elementwise kernel. So every GEMM kernel can serve those epilogues, and a race shows where fusing pays.
//
// The inner GEMM applies alpha, beta and the bias, and rounds to C's type. The activation rounds again.
package unfused

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/candidates/family"
)

const name = "unfused"

// Spec describes the family to the registry.
var Spec = family.Spec{
	Name:      name,
	AnyDevice: true,
	Reusable:  true,
	Accepts: family.Accepts{
		Types:     family.Everything.Types,
		Epilogues: slices.Concat(family.SiLUEpilogues, family.SwiGLUEpilogues),
		Scalings:  family.FP8Scalings,
		Fields:    family.GroupedFields,
	},
	DeclinesSilently: true,
	InnerShapes:      func(_ family.Target, shape gemm.Shape) []gemm.Shape { return []gemm.Shape{InnerShape(shape)} },
	ReferenceOrder:   referenceOrder,
	Version:          func(family.Target) (string, error) { return family.PackVersion(name) },
	Open:             open,
	Traits:           traits,
	Recipes:          recipes,
}

// Applies reports whether the family runs a shape's epilogue.
func Applies(shape gemm.Shape) bool { return slices.Contains(Spec.Accepts.Epilogues, shape.Epilogue) }

// orderPrefix starts the order of each candidate, because the extra rounding changes the inner kernel's bits.
const orderPrefix = name + "+"

func referenceOrder(_ family.Target, shape gemm.Shape, earlier family.OrderFunc) string {
	if inner := earlier(InnerShape(shape)); inner != "" {
		return orderPrefix + inner
	}
	return ""
}

// wrapAll returns the candidates that run some of an inner family's. Each is named "family:candidate".
func wrapAll(innerFamily string, inner []candidates.Candidate) []candidates.Candidate {
	var all []candidates.Candidate
	for _, c := range inner {
		if c.Declined == "" {
			c.Name = innerFamily + ":" + c.Name
			all = append(all, c)
		}
	}
	return all
}

// traits decodes a name that [wrapAll] made.
func traits(candidate string) family.Traits {
	innerFamily, innerName, _ := strings.Cut(candidate, ":")
	return family.Traits{InnerFamily: innerFamily, InnerName: innerName, Wrapping: name, Order: orderPrefix}
}

type provider struct {
	*Activator
	innerFamilies []family.Opened
}

func open(config family.Config) (family.Provider, error) {
	p := provider{NewActivator(config.GPU), slices.Clone(config.Earlier)}
	return family.Provider{
		Offer: func(shape gemm.Shape) ([]candidates.Candidate, error) {
			return p.offer(shape, family.Opened.Offer)
		},
		OfferAnyAlignment: func(shape gemm.Shape) ([]candidates.Candidate, error) {
			return p.offer(shape, family.Opened.OfferAnyAlignment)
		},
		Build: p.build,
		Close: p.Close,
	}, nil
}

func (p provider) offer(
	shape gemm.Shape, ask func(family.Opened, gemm.Shape) ([]candidates.Candidate, error),
) ([]candidates.Candidate, error) {
	var lists [][]candidates.Candidate
	for _, inner := range p.innerFamilies {
		offered, err := ask(inner, InnerShape(shape))
		if err != nil {
			return nil, fmt.Errorf("%s: %w", inner.Name(), err)
		}
		lists = append(lists, wrapAll(inner.Name(), offered))
	}
	return family.Interleave(lists...), nil
}

func (p provider) build(shape gemm.Shape, c candidates.Candidate) (candidates.Kernel, error) {
	decoded := traits(c.Name)
	i := slices.IndexFunc(p.innerFamilies, func(f family.Opened) bool { return f.Name() == decoded.InnerFamily })
	if i < 0 {
		return candidates.Kernel{}, fmt.Errorf("%w: the family %s is missing", candidates.ErrUnsupported, decoded.InnerFamily)
	}
	follow, err := p.For(shape)
	if err != nil {
		return candidates.Kernel{}, err
	}
	inner, err := p.innerFamilies[i].Build(InnerShape(shape), candidates.Candidate{Name: decoded.InnerName, Params: c.Params})
	if err != nil {
		return candidates.Kernel{}, err
	}

	kernel := follow(inner)
	kernel.Overlapped = wrapAll(decoded.InnerFamily, inner.Overlapped)
	if inner.Neighbours != nil {
		kernel.Neighbours = func(most int) []candidates.Candidate { return wrapAll(decoded.InnerFamily, inner.Neighbours(most)) }
	}
	return kernel, nil
}
