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
	// wasStored has every shape that has been raced, and says whether its last race stored a decision.
	wasStored map[gemm.Shape]bool
	// origins has the result of each race that gave a plan but stored no decision.
	origins map[gemm.Shape]plan.Origin
}

// NewHistory returns a history that keeps the results of at most that many races.
func NewHistory(maxOrigins int) *History {
	return &History{maxOrigins: maxOrigins, wasStored: map[gemm.Shape]bool{}, origins: map[gemm.Shape]plan.Origin{}}
}

// Add records a race. The plan is nil if the race failed.
func (h *History) Add(shape gemm.Shape, p *plan.Plan, stored bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.wasStored[shape] = stored
	if stored {
		delete(h.origins, shape)
	} else if p != nil {
		if len(h.origins) >= h.maxOrigins {
			clear(h.origins) // forgetting a result costs only another race
		}
		h.origins[shape] = p.Origin
	}
}

// stored reports whether this engine has raced a shape and stored the decision.
func (h *History) stored(shape gemm.Shape) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.wasStored[shape]
}

// unstored returns the result of a shape's race, if that race stored no decision.
func (h *History) unstored(shape gemm.Shape) (origin plan.Origin, raced bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	origin, raced = h.origins[shape]
	return origin, raced
}

// unstoredShapes returns the shapes whose last race stored no decision.
func (h *History) unstoredShapes() (shapes []gemm.Shape) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for shape, stored := range h.wasStored {
		if !stored {
			shapes = append(shapes, shape)
		}
	}
	return shapes
}
