package realign

import (
	"strings"

	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/candidates/family"
)

const name = "realign"

// Spec describes the family to the registry.
var Spec = family.Spec{
	Name:        name,
	Reusable:    true,
	Accepts:     family.Accepts{Types: family.DenseTypes, Epilogues: family.UngatedEpilogues, Fields: family.DenseFields},
	Supports:    func(target family.Target, shape gemm.Shape) bool { return len(innerShapes(target, shape)) > 0 },
	InnerShapes: innerShapes,
	Version:     func(family.Target) (string, error) { return family.PackVersion(name) },
	Open:        open,
	Traits:      traits,
	Recipes:     recipes,
}

// innerShapes returns the aligned shapes for which a race would ask the other families for candidates.
func innerShapes(target family.Target, shape gemm.Shape) []gemm.Shape {
	var shapes []gemm.Shape
	for _, m := range racedModes {
		if s, fits := fit(m, shape, scratchLimit(target)); fits && s.useful() {
			shapes = append(shapes, s.innerShape(s.typicalPiece()))
		}
	}
	return shapes
}

// wrap returns the candidate that runs another family's candidate under a scheme. Its name is
//
//	mode[_piece]+family:candidate
func wrap(s scheme, innerFamily string, inner candidates.Candidate) candidates.Candidate {
	return candidates.Candidate{Name: s.String() + "+" + innerFamily + ":" + inner.Name, Params: inner.Params}
}

// traits decodes a name that [wrap] made.
func traits(candidate string) family.Traits {
	scheme, inner, _ := strings.Cut(candidate, "+")
	mode, _, _ := strings.Cut(scheme, "_")
	innerFamily, innerName, _ := strings.Cut(inner, ":")
	return family.Traits{InnerFamily: innerFamily, InnerName: innerName, Wrapping: mode}
}
