package autotune

import (
	"testing"

	"github.com/gemmtune/gemmtune/internal/testkit"
)

// shippedPlans dispatches every shape that is shipped for this GPU, with an empty database.
func shippedPlans(t *testing.T) (e *Engine, plans []*Plan) {
	e, err := Open(Options{Device: testkit.OpenGPU(t).Info().Address, DB: tempDB(t)})
	ok(t, err)
	t.Cleanup(func() { ok(t, e.Close()) })
	all, err := e.Decisions()
	ok(t, err)
	for _, d := range all {
		if d.Objection == "" {
			plan := dispatch(t, e, d.Shape)
			if plan.Source() != Shipped || plan.Winner() != d.Winner().FullName() {
				t.Errorf("%v is %s and runs %s, want %s", d.Shape, plan.Source(), plan.Winner(), d.Winner().FullName())
			}
			plans = append(plans, plan)
		}
	}
	if len(plans) == 0 {
		t.Skip("nothing is shipped for this GPU and cuBLASLt")
	}
	return e, plans
}

func TestShippedShapesDispatchWithNoRace(t *testing.T) {
	e, plans := shippedPlans(t)
	t.Logf("%d from %s", len(plans), plans[0].Database())
	if e.Stats().Races != 0 || e.Stats().Misses != 0 {
		t.Errorf("got %+v", e.Stats())
	}
}
