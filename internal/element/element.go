// Package element reads and writes matrix elements in host memory.
package element

import (
	"encoding/binary"
	"math"

	"github.com/x448/float16"

	"github.com/gemmtune/gemmtune/gemm"
)

// Load returns element i of data.
func Load(t gemm.Type, data []byte, i int) float32 {
	switch t {
	case gemm.BF16:
		return math.Float32frombits(uint32(binary.LittleEndian.Uint16(data[2*i:])) << 16)
	case gemm.F16:
		return float16.Frombits(binary.LittleEndian.Uint16(data[2*i:])).Float32()
	default:
		return math.Float32frombits(binary.LittleEndian.Uint32(data[4*i:]))
	}
}

// Store sets element i of data to the nearest value of its type, ties to even.
func Store(t gemm.Type, data []byte, i int, x float32) {
	switch t {
	case gemm.BF16:
		binary.LittleEndian.PutUint16(data[2*i:], bfloat16(x))
	case gemm.F16:
		binary.LittleEndian.PutUint16(data[2*i:], float16.Fromfloat32(x).Bits())
	default:
		binary.LittleEndian.PutUint32(data[4*i:], math.Float32bits(x))
	}
}

// Round returns x as the type would hold it.
func Round(t gemm.Type, x float32) float32 {
	var held [4]byte
	Store(t, held[:], 0, x)
	return Load(t, held[:], 0)
}

func bfloat16(x float32) uint16 {
	bits := math.Float32bits(x)
	if math.IsNaN(float64(x)) {
		const quiet = 0x40 // a NaN whose payload is all in the low half would become infinite
		return uint16(bits>>16) | quiet
	}
	return uint16((bits + 0x7fff + bits>>16&1) >> 16)
}
