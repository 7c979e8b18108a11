package resolver

import (
	"sync"

	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/plan"
)

// History is what an engine knows about its own races that its database does not. The tuner writes it.
type History struct {
	maxOrigins int

	mu sync.Mutex
	// wasSettled has every shape that has been raced, and says whether its last race gave a decision for the database.
	wasSettled map[gemm.Shape]bool
	// origins has the result of each race that gave a plan but stored no decision.
	origins map[gemm.Shape]plan.Origin
}

// NewHistory returns a history that keeps at most that many results of unsettled races.
func NewHistory(maxOrigins int) *History {
	return &History{maxOrigins: maxOrigins, wasSettled: map[gemm.Shape]bool{}, origins: map[gemm.Shape]plan.Origin{}}
}

// Add records a race. The plan is nil if the race failed.
func (h *History) Add(shape gemm.Shape, p *plan.Plan, settled bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.wasSettled[shape] = settled
	if settled {
		delete(h.origins, shape)
	} else if p != nil {
		if len(h.origins) >= h.maxOrigins {
			clear(h.origins) // forgetting a result costs only another race
		}
		h.origins[shape] = p.Origin
	}
}

// settled reports whether this engine has raced a shape and given the decision to its database.
func (h *History) settled(shape gemm.Shape) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.wasSettled[shape]
}

// unsettled returns the result of a shape's race, if that race stored no decision.
func (h *History) unsettled(shape gemm.Shape) (origin plan.Origin, raced bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	origin, raced = h.origins[shape]
	return origin, raced
}

// unsettledShapes returns the shapes whose last race stored no decision.
func (h *History) unsettledShapes() (shapes []gemm.Shape) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for shape, settled := range h.wasSettled {
		if !settled {
			shapes = append(shapes, shape)
		}
	}
	return shapes
}
