package main

import (
	"fmt"
	"math"
	"math/rand/v2"
)

// This file has the arithmetic that is done on the host. A matrix is a slice of its rows.

var random = rand.New(rand.NewPCG(1, 2))

func zeroRows(count, width int) [][]float32 {
	rows := make([][]float32, count)
	for i := range rows {
		rows[i] = make([]float32, width)
	}
	return rows
}

// randomRows returns normally distributed rows whose norms are near 1.
func randomRows(count, width int) [][]float32 {
	rows := zeroRows(count, width)
	for _, row := range rows {
		for i := range row {
			row[i] = float32(random.NormFloat64() / math.Sqrt(float64(width)))
		}
	}
	return rows
}

func multiply(matrix [][]float32, vector []float32) []float32 {
	product := make([]float32, len(matrix))
	for i, row := range matrix {
		for j, value := range row {
			product[i] += value * vector[j]
		}
	}
	return product
}

func addScaled(sum []float32, factor float32, term []float32) {
	for i := range sum {
		sum[i] += factor * term[i]
	}
}

// tolerance allows for rounding the inputs, the hidden values and the outputs to BF16.
const tolerance = 0.01

// compare returns ‖got − want‖ / ‖want‖, or an error if rounding cannot explain that much.
func compare(got, want [][]float32) (float64, error) {
	var difference, norm float64
	for i, row := range want {
		for j, w := range row {
			difference = math.Hypot(difference, float64(got[i][j]-w))
			norm = math.Hypot(norm, float64(w))
		}
	}
	relative := difference / norm
	if relative > tolerance || math.IsNaN(relative) {
		return 0, fmt.Errorf("the result is wrong by %.1f%%", 100*relative)
	}
	return relative, nil
}
