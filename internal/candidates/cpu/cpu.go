// Package cpu offers the host device's candidates. Each of them runs every valid shape.
package cpu

import (
	"errors"
	"slices"

	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/candidates/family"
	"github.com/gemmtune/gemmtune/internal/operand"
)

// Spec describes the family to the registry.
var Spec = family.Spec{
	Name:     "cpu",
	Host:     true,
	Fallback: true,
	Reusable: true,
	Accepts:  family.Everything,
	Version:  func(family.Target) (string, error) { return "1", nil },
	Open:     open,

	Traits:         func(name string) family.Traits { return family.Traits{Order: orderOf(name)} },
	ReferenceOrder: func(family.Target, gemm.Shape, family.OrderFunc) string { return orderOf(inOrder) },
}

// inOrder is the one method that always adds the products in the order of K.
const inOrder = "axpy"

func orderOf(method string) string {
	if method != inOrder {
		return ""
	}
	return "cpu"
}

func open(family.Config) (family.Provider, error) {
	return family.Provider{Offer: offer, Build: build}, nil
}

// offer returns one candidate for each of the [methods], whatever the shape.
func offer(gemm.Shape) ([]candidates.Candidate, error) {
	var offers []candidates.Candidate
	for _, m := range methods {
		offers = append(offers, candidates.Candidate{Name: m.name})
	}
	return offers, nil
}

// build returns a kernel that computes the GEMM on the calling goroutine, before its launch returns.
func build(shape gemm.Shape, c candidates.Candidate) (candidates.Kernel, error) {
	i := slices.IndexFunc(methods, func(m method) bool { return m.name == c.Name })
	if i < 0 {
		return candidates.Kernel{}, errors.New("there is no CPU kernel " + c.Name)
	}

	launch := func(_ *device.Stream, o device.Operands, _ device.Buffer) error {
		for _, part := range operand.Parts(shape, o, operand.HostEnds(shape, o)) {
			if err := methods[i].run(part); err != nil {
				return err
			}
		}
		return nil
	}
	return candidates.Kernel{Launch: launch}, nil
}
