package autotune

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/testkit"
)

// BenchmarkOverrun reports by how many launches a race of a long GEMM outlasts its budget or its
// context: in the reference, in the screening and in the final.
func BenchmarkOverrun(b *testing.B) {
	gpu := testkit.OpenGPU(b)
	shape := gemm.Shape{M: 16384, N: 16384, K: 26624, Type: gemm.BF16, TransB: true}
	launch := time.Duration(dispatch(b, open(b, gpu, Options{Effort: Quick}), shape).Entrant().Micros * float64(time.Microsecond))

	for _, limit := range []time.Duration{50 * time.Millisecond, 1500 * time.Millisecond, 4 * time.Second} {
		for _, by := range []string{"budget", "context"} {
			b.Run(by+"="+limit.String(), func(b *testing.B) {
				var worst time.Duration
				for b.Loop() {
					options, deadline := Options{Effort: Exhaustive}, limit
					if by == "budget" {
						options.Budget, deadline = limit, time.Hour
					}
					e := open(b, gpu, options)
					ctx, cancel := context.WithTimeout(b.Context(), deadline)
					start := time.Now()
					if _, err := e.DispatchContext(ctx, shape); !errors.Is(err, context.DeadlineExceeded) {
						ok(b, err)
					}
					worst = max(worst, time.Since(start)-limit)
					cancel()
				}
				b.ReportMetric(float64(worst)/float64(launch), "launches-over")
				b.ReportMetric(launch.Seconds()*1000, "ms/launch")
			})
		}
	}
}
