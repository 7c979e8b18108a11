package bench

import (
	"errors"
	"fmt"

	"github.com/gemmtune/gemmtune/autotune"
	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/internal/candidates/catalog"
	"github.com/gemmtune/gemmtune/internal/candidates/registry"
	"github.com/gemmtune/gemmtune/internal/lookup"
)

// errGrouped is the [BaselineNotes.Missing] of every grouped shape.
var errGrouped = fmt.Errorf("%w: gemmtune runs no grouped GEMM on cuBLASLt", errNoBaseline)

// buildOwnDefault returns the kernel that the engine would run for a plan's shape if nothing were tuned, and its full
// name. Like the engine, it passes over a candidate that cannot be built, or that the plan's race found wrong or fatal.
func buildOwnDefault(cat *catalog.Catalog, plan *autotune.Plan) (_ candidates.Kernel, name string, _ error) {
	errs := []error{errors.New("the engine has no default kernel to compare with")}
	decision := plan.Decision()
	for offer := range cat.Offers(plan.Shape()) {
		_, banned := lookup.Ban(decision, offer.Entrant)
		if banned || offer.Outcome != "" || !registry.IsBuiltIn(offer.Family) {
			continue
		}
		kernel, err := cat.Build(plan.Shape(), offer.Entrant)
		if err == nil {
			return kernel, offer.FullName(), nil
		}
		errs = append(errs, fmt.Errorf("%s: %w", offer.FullName(), err))
	}
	return candidates.Kernel{}, "", errors.Join(errs...)
}
