package main

import (
	"fmt"
	"slices"
)

// This file makes a model whose result is easy to check, and exact in BF16. The first element of each row of the state
// is always 1, and a block rotates the other elements left by one place.

// gateValue is so large that SiLU leaves it as it is.
const gateValue = 32

// rotatingWeights returns the weights of a block, as a fused checkpoint stores them: the gate's rows and then the up
// projection's, and the down projection's. The block computes the change in each element, and the residual does the rest.
func rotatingWeights(width, hidden int) (gateUp, down []float32) {
	gateUp, down = make([]float32, 2*hidden*width), make([]float32, width*hidden)
	gate, up := gateUp[:hidden*width], gateUp[hidden*width:]
	for i := 1; i < width; i++ {
		next := i%(width-1) + 1
		gate[i*width] = gateValue
		up[i*width+next]++
		up[i*width+i]--
		down[i*hidden+i] = 1.0 / gateValue
	}
	return gateUp, down
}

// initialState returns a row of input for each sequence in the batch.
func initialState(width int) []float32 {
	state := make([]float32, batch*width)
	for i := range state {
		state[i] = float32(i % 251) // integers this small, and their differences, are exact in BF16
	}
	for row := range batch {
		state[row*width] = 1
	}
	return state
}

// checkRotated checks that got is what a number of blocks make of start.
func checkRotated(got, start []float32, width, blocks int) error {
	cut := 1 + blocks%(width-1)
	for row := range batch {
		before := start[row*width:][:width]
		after := got[row*width:][:width]
		if !slices.Equal(after, slices.Concat(before[:1], before[cut:], before[1:cut])) {
			return fmt.Errorf("sequence %d is wrong", row)
		}
	}
	return nil
}
