package element

import (
	"encoding/binary"
	"math"

	"github.com/x448/float16"
)

// Load returns element i of some host memory.
func Load[T ~uint8](t T, data []byte, i int) float32 { return Of(t).load(data, i) }

// Store sets element i of some host memory to the value nearest to x, with ties going to even.
func Store[T ~uint8](t T, data []byte, i int, x float32) { Of(t).store(data, i, x) }

// Round returns x as the type would hold it.
func Round[T ~uint8](t T, x float32) float32 {
	var held [4]byte
	Store(t, held[:], 0, x)
	return Load(t, held[:], 0)
}

func loadBF16(data []byte, i int) float32 {
	return math.Float32frombits(uint32(binary.LittleEndian.Uint16(data[2*i:])) << 16)
}

func storeBF16(data []byte, i int, x float32) {
	bits := math.Float32bits(x)
	if math.IsNaN(float64(x)) {
		// Set the quiet bit, or a NaN whose payload is all in the low half would become infinite.
		bits |= 1 << 22
	} else {
		lowestKeptBit := bits >> 16 & 1
		bits += 0x7fff + lowestKeptBit
	}
	binary.LittleEndian.PutUint16(data[2*i:], uint16(bits>>16))
}

func loadF16(data []byte, i int) float32 {
	return float16.Frombits(binary.LittleEndian.Uint16(data[2*i:])).Float32()
}

func storeF16(data []byte, i int, x float32) {
	binary.LittleEndian.PutUint16(data[2*i:], float16.Fromfloat32(x).Bits())
}

func loadF32(data []byte, i int) float32 {
	return math.Float32frombits(binary.LittleEndian.Uint32(data[4*i:]))
}

func storeF32(data []byte, i int, x float32) {
	binary.LittleEndian.PutUint32(data[4*i:], math.Float32bits(x))
}
