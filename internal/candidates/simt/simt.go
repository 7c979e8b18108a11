// Package simt offers a plain tiled kernel that runs every valid shape on any GPU, at any alignment.
package simt

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/cuda"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/kernels"
)

const (
	threads = 256 // as simt.cu fixes it
	// lanes is the most FP32 multiply-adds that a multiprocessor of any GPU starts in a cycle.
	lanes = 128
)

var largeTile, smallTile = kernels.SIMTTiles[0], kernels.SIMTTiles[1]

// Family is the family "simt". It implements [candidates.Family].
type Family struct {
	properties cuda.Properties
	module     *cuda.Module
	version    string
}

// New loads the kernel on a GPU.
func New(dev *cuda.Device) (*Family, error) {
	if c := dev.Properties().Capability; !c.Supported() {
		return nil, fmt.Errorf("%w: compute capability %v is older than 5.0", device.ErrUnsupported, c)
	}
	image, file, err := kernels.Unpack(kernels.SIMT)
	if err != nil {
		return nil, err
	}
	module, err := dev.LoadModule(image)
	if err != nil {
		return nil, fmt.Errorf("loading the SIMT kernel: %w", err)
	}
	return &Family{dev.Properties(), module, file.Version}, nil
}

// Close unloads the kernel. Call it once.
func (f *Family) Close() error { return f.module.Close() }

// Name implements [candidates.Family].
func (*Family) Name() string { return "simt" }

// Version implements [candidates.Family].
func (f *Family) Version() string { return f.version }

// Offer implements [candidates.Family]. It always offers both tile sizes.
func (f *Family) Offer(shape gemm.Shape) ([]candidates.Candidate, error) {
	offers := []candidates.Candidate{f.candidate(shape, largeTile), f.candidate(shape, smallTile)}
	if min(shape.M, shape.N) <= smallTile || kernels.Tiles(shape, largeTile) < f.properties.Multiprocessors/2 {
		slices.Reverse(offers) // large tiles would be mostly empty, or leave most of the GPU idle
	}
	return offers, nil
}

func (f *Family) candidate(shape gemm.Shape, tile int) candidates.Candidate {
	work := float64(kernels.Tiles(shape, tile)) * float64(tile*tile) * float64(shape.K)
	perMillisecond := float64(f.properties.Multiprocessors * lanes * f.properties.ClockKHz)
	c := candidates.Candidate{Name: kernels.SIMTName(tile)}
	if perMillisecond > 0 {
		c.AtLeast = time.Duration(work / perMillisecond * float64(time.Millisecond))
	}
	return c
}

// Build implements [candidates.Family].
func (f *Family) Build(shape gemm.Shape, c candidates.Candidate) (candidates.Kernel, error) {
	tile, ok := map[string]int{kernels.SIMTName(largeTile): largeTile, kernels.SIMTName(smallTile): smallTile}[c.Name]
	if !ok {
		return candidates.Kernel{}, errors.New("there is no SIMT kernel " + c.Name)
	}
	kernel, err := cuda.FindKernel[kernels.Gemm](f.module, kernels.SIMTSymbol(shape.Type, tile))
	if err != nil {
		return candidates.Kernel{}, err
	}
	grid := cuda.Grid{Blocks: min(kernels.Tiles(shape, tile), math.MaxInt32), Threads: threads}
	return candidates.Kernel{Launch: func(stream *device.Stream, o device.Operands, _ device.Buffer) error {
		return kernel.Launch(stream, grid, kernels.NewGemm(shape, o))
	}}, nil
}
