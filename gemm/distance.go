package gemm

import "math"

// Kind returns a valid shape without its sizes: what two shapes must share for one kernel to run both.
func (s Shape) Kind() Shape {
	return Shape{Type: s.Type, Out: s.C().Type, TransA: s.TransA, TransB: s.TransB, Epilogue: s.Epilogue}
}

// Distance returns the doublings and halvings of M, N, K and the batch that lead from one valid shape
// to another. It is infinite if they are of different kinds.
func (s Shape) Distance(other Shape) (doublings float64) {
	if s.Kind() != other.Kind() {
		return math.Inf(1)
	}
	for _, sizes := range [][2]int{{s.M, other.M}, {s.N, other.N}, {s.K, other.K}, {s.Batch, other.Batch}} {
		doublings += math.Abs(math.Log2(float64(max(sizes[0], 1)) / float64(max(sizes[1], 1))))
	}
	return doublings
}
