// Command experts runs a mixture-of-experts layer as two grouped GEMMs, and checks its result.
//
// Each token chooses a few experts. The choices are sorted by expert, so that each expert's rows are one group, and a
// token's output is the weighted sum of its rows. The same two plans serve every routing.
//
// To stay short, this program routes, sorts and combines on the host. A server would do that in its own kernels, and
// leave the groups' ends on the device. Without a GPU, set GEMMTUNE_DEVICE=host.
package main

import (
	"cmp"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"log"
	"math"
	"slices"

	"github.com/gemmtune/gemmtune/autotune"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
)

const tokens, experts, expertsPerToken, steps = 16, 32, 2, 3

func main() {
	width := flag.Int("width", 512, "the number of a token's values, and of an expert's hidden values")
	flag.Parse()
	if *width < 1 {
		log.Fatalf("-width is %d, and must be at least 1", *width)
	}

	engine := must(autotune.Open(autotune.Options{}))
	defer engine.Close() // this frees the stream and its buffers too
	stream := must(engine.Device().NewStream())

	w := weights{router: randomRows(experts, *width), up: randomRows(experts**width, *width), down: randomRows(experts**width, *width)}
	layer := must(newLayer(engine, stream, *width, w))
	for step := range steps {
		x := randomRows(tokens, *width)
		choices := route(w.router, x)
		difference := must(compare(must(layer.forward(stream, x, choices)), w.reference(x, choices)))
		fmt.Printf("step %d: the result agrees with a loop over the tokens, to %.1f%%\n", step, 100*difference)
	}
}

// weights holds each matrix as a linear layer stores it, with a row for each output.
// The experts' matrices follow one another.
type weights struct{ router, up, down [][]float32 }

// choice says that a token uses an expert, and how much of that expert's output it takes.
type choice struct {
	token, expert int
	share         float32
}

// route returns each token's best experts. Their shares are the softmax of their scores.
func route(router, x [][]float32) []choice {
	var choices []choice
	for token := range x {
		ranked := make([]choice, experts)
		for expert, score := range multiply(router, x[token]) {
			ranked[expert] = choice{token, expert, float32(math.Exp(float64(score)))}
		}
		slices.SortFunc(ranked, func(a, b choice) int { return cmp.Compare(b.share, a.share) })

		var total float32
		for _, c := range ranked[:expertsPerToken] {
			total += c.share
		}
		for _, c := range ranked[:expertsPerToken] {
			c.share /= total
			choices = append(choices, c)
		}
	}
	return choices
}

// layer computes down(relu(up(x))) with each chosen expert's matrices.
type layer struct {
	up, down                 *autotune.Plan
	upOperands, downOperands device.Operands
}

func newLayer(engine *autotune.Engine, stream *device.Stream, width int, w weights) (*layer, error) {
	// M counts the rows of all groups together, so the shape does not depend on the routing.
	shape := gemm.Shape{M: tokens * expertsPerToken, N: width, K: width, Type: gemm.BF16, TransB: true, Groups: experts}
	withReLU := shape
	withReLU.Epilogue = gemm.ReLU
	up, upErr := engine.Dispatch(withReLU)
	down, downErr := engine.Dispatch(shape)

	err := errors.Join(upErr, downErr)
	keep := func(buffer device.Buffer, bufferErr error) device.Buffer {
		err = errors.Join(err, bufferErr)
		return buffer
	}
	hidden, ends := keep(stream.Alloc(shape.C().Bytes())), keep(stream.Alloc(shape.GroupEnds().Bytes()))
	upWeights := keep(device.UploadFloats(stream, gemm.BF16, slices.Concat(w.up...)))
	downWeights := keep(device.UploadFloats(stream, gemm.BF16, slices.Concat(w.down...)))
	output := keep(stream.Alloc(shape.C().Bytes()))
	return &layer{
		up: up, upOperands: device.Operands{B: upWeights, C: hidden, GroupEnds: ends},
		down: down, downOperands: device.Operands{A: hidden, B: downWeights, C: output, GroupEnds: ends},
	}, err
}

// forward returns the output of each token.
func (l *layer) forward(stream *device.Stream, x [][]float32, choices []choice) ([][]float32, error) {
	sorted := slices.Clone(choices)
	slices.SortStableFunc(sorted, func(a, b choice) int { return cmp.Compare(a.expert, b.expert) })
	var rows []float32
	ends := make([]int32, experts)
	for _, c := range sorted {
		rows = append(rows, x[c.token]...)
		ends[c.expert]++
	}
	for expert := 1; expert < experts; expert++ {
		ends[expert] += ends[expert-1] // so an idle expert ends where the one before it does
	}

	outputs, err := l.runExperts(stream, rows, ends)
	if err != nil {
		return nil, err
	}
	width := len(x[0])
	y := zeroRows(len(x), width)
	for row, c := range sorted {
		addScaled(y[c.token], c.share, outputs[row*width:][:width])
	}
	return y, nil
}

// runExperts takes rows that are sorted by expert, and returns each row's output.
func (l *layer) runExperts(stream *device.Stream, rows []float32, ends []int32) (outputs []float32, err error) {
	o := l.upOperands
	endBytes, err := binary.Append(nil, binary.NativeEndian, ends)
	if err != nil {
		return nil, err
	}
	if o.A, err = device.UploadFloats(stream, gemm.BF16, rows); err != nil {
		return nil, err
	}
	err = errors.Join(stream.Upload(o.GroupEnds, endBytes), l.up.Run(stream, o), l.down.Run(stream, l.downOperands), stream.Free(o.A))
	if err != nil {
		return nil, err
	}
	return device.DownloadFloats(stream, gemm.BF16, l.downOperands.C)
}

// reference computes the layer in FP32, one choice at a time, with no sorting and no groups.
func (w weights) reference(x [][]float32, choices []choice) [][]float32 {
	width := len(x[0])
	y := zeroRows(len(x), width)
	for _, c := range choices {
		first := c.expert * width
		hidden := multiply(w.up[first:first+width], x[c.token])
		for i := range hidden {
			hidden[i] = max(hidden[i], 0)
		}
		addScaled(y[c.token], c.share, multiply(w.down[first:first+width], hidden))
	}
	return y
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
