package autotune

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/testkit"
)

// repeater runs GEMMs many times over, and lets no launch hide the output of the one before.
type repeater struct {
	engine *Engine
	stream *device.Stream
	// Every input is a prefix of one of these buffers of random values.
	noise, fp8Noise device.Buffer
}

func newRepeater(t *testing.T, dev device.Device) *repeater {
	const (
		period      = 1_000_016
		finiteCodes = 0x78 // in both FP8 types
	)
	random := rand.New(rand.NewPCG(1, 2))
	values, codes := make([]float32, period), make([]byte, period)
	for i := range period {
		values[i] = float32(random.NormFloat64())
		codes[i] = byte(random.IntN(finiteCodes))
	}

	r := &repeater{engine: open(t, dev, Options{OnMiss: Untimed})}
	r.stream = testkit.Stream(t, r.engine.Device())
	var err error
	r.noise, err = device.UploadFloats(r.stream, gemm.BF16, values)
	ok(t, err)
	r.fp8Noise = r.alloc(t, period)
	ok(t, r.stream.Upload(r.fp8Noise, codes))
	return r
}

func (r *repeater) alloc(t *testing.T, bytes int) device.Buffer {
	buffer, err := r.stream.Alloc(bytes)
	ok(t, err)
	return buffer
}

// grow doubles a buffer of noise until it has at least that many bytes, and returns it.
func (r *repeater) grow(t *testing.T, noise *device.Buffer, bytes int) device.Buffer {
	for half := *noise; half.Len() < bytes; half = *noise {
		*noise = r.alloc(t, 2*half.Len())
		ok(t, r.stream.Copy(*noise, half))
		ok(t, r.stream.Copy(noise.Slice(half.Len(), noise.Len()), half))
		ok(t, r.stream.Free(half))
	}
	return *noise
}

// evenEnds returns group ends that share a shape's rows evenly. They are freed when the test ends.
func (r *repeater) evenEnds(t *testing.T, shape gemm.Shape) device.Buffer {
	var data []byte
	for group := range shape.Groups {
		data = binary.LittleEndian.AppendUint32(data, uint32((group+1)*shape.GroupedRows()/shape.Groups))
	}
	ends := testkit.Alloc(t, r.stream, len(data))
	ok(t, r.stream.Upload(ends, data))
	return ends
}

// inputs returns every operand of a shape but C.
func (r *repeater) inputs(t *testing.T, shape gemm.Shape) device.Operands {
	bytes := max(shape.A().Bytes(), shape.B().Bytes())
	noise := r.grow(t, &r.noise, bytes)
	o := device.Operands{A: noise, B: noise}
	if shape.Type.HasScales() {
		// Pairs of BF16 values are finite as FP32 too. Their bytes are not all finite as FP8.
		o.A = r.grow(t, &r.fp8Noise, bytes)
		o.B = o.A
		o.ScaleA, o.ScaleB = noise, noise
	}
	if shape.Epilogue.HasBias() {
		o.Bias = noise
	}
	if shape.Groups > 0 {
		o.GroupEnds = r.evenEnds(t, shape)
	}
	return o
}

// digest returns a checksum of a weighted sum of the rows of all the outputs.
func (r *repeater) digest(t *testing.T, shape gemm.Shape, run runFunc, times int) uint32 {
	c := shape.C()
	sumRows := dispatch(t, r.engine, gemm.Shape{M: 1, N: c.Cols, K: c.Rows, Type: c.Type, Out: gemm.F32})
	o := r.inputs(t, shape)
	o.C = r.alloc(t, c.Bytes())
	scaled := o.Scaled(-0.75, 1.25)
	if shape.Epilogue.Gated() {
		scaled = o.Scaled(-0.75, 0) // SwiGLU takes no beta.
	}

	sum := r.alloc(t, 4*c.Cols)
	ok(t, r.stream.Fill(sum, 0))
	for range times {
		ok(t, errors.Join(r.stream.Fill(o.C, 0), run(r.stream, o), run(r.stream, scaled)))
		ok(t, sumRows.Run(r.stream, device.Operands{A: r.noise, B: o.C, C: sum}.Scaled(1, 1)))
	}
	sums, err := device.DownloadFloats(r.stream, gemm.F32, sum)
	ok(t, errors.Join(err, r.stream.Free(o.C), r.stream.Free(sum)))
	if !slices.ContainsFunc(sums, func(x float32) bool { return math.Abs(float64(x)) > 0 }) {
		t.Errorf("%v: every sum is zero or NaN", shape)
	}
	return crc32.ChecksumIEEE(fmt.Append(nil, sums))
}
