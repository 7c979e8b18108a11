package bench

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/rig"
	"github.com/gemmtune/gemmtune/internal/workload"
)

// bursts is the launches of which the fastest gives a rate.
const bursts = 8

// roof is the device's best rates, each measured when it is first needed.
type roof struct {
	bytesPerSecond float64
	flopsPerSecond map[gemm.Type]float64
}

// Rates returns the bandwidth of a copy, reads and writes together, and the peak rate of each type so far met.
func (b *Bench) Rates() (bytesPerSecond float64, flopsPerSecond map[gemm.Type]float64) {
	return b.roof.bytesPerSecond, b.roof.flopsPerSecond
}

func (b *Bench) floor(ctx context.Context, s gemm.Shape) (time.Duration, error) {
	if err := b.measureRoof(ctx, s.Type); err != nil {
		return 0, fmt.Errorf("measuring the device's best rates: %w", err)
	}
	seconds := max(workload.LeastBytes(s)/b.roof.bytesPerSecond, s.FLOPs()/b.roof.flopsPerSecond[s.Type])
	return time.Duration(seconds * float64(time.Second)), nil
}

func (b *Bench) measureRoof(ctx context.Context, t gemm.Type) error {
	if b.roof.flopsPerSecond[t] != 0 {
		return nil
	}
	// Large enough for the cost of a launch to vanish, and far past the cache.
	large := gemm.Shape{M: 32768, N: 4096, K: 4096, Type: t, TransB: true}.Canonical()
	if b.rig.Stream().Device().Info().Address == device.Host {
		large = gemm.Shape{M: 256, N: 64, K: 64, Type: t}.Canonical()
	}
	list, err := b.baseline.list(large)
	if err == nil {
		err = b.withScratch(ctx, large, func(scratch *rig.Scratch) error {
			copier := candidates.Kernel{Launch: func(s *device.Stream, o device.Operands, _ device.Buffer) error { return s.Copy(o.C, o.A) }}
			copying, copyErr := fastest(ctx, b.rig, scratch, copier)
			multiplying, err := fastest(ctx, b.rig, scratch, list...)
			if err = errors.Join(copyErr, err); err == nil {
				b.roof.bytesPerSecond = max(b.roof.bytesPerSecond, 2*float64(large.A().Bytes())/copying.Seconds())
				b.roof.flopsPerSecond[t] = large.FLOPs() / multiplying.Seconds()
			}
			return err
		})
	}
	return errors.Join(err, release(list))
}

func fastest(ctx context.Context, r *rig.Rig, scratch *rig.Scratch, kernels ...candidates.Kernel) (least time.Duration, err error) {
	for _, k := range kernels {
		if err := errors.Join(scratch.Launch(k), r.Stream().Sync()); err != nil {
			return 0, err
		}
		for range bursts {
			each, err := scratch.Time(ctx, k, 1)
			if err != nil {
				return 0, err
			}
			if least == 0 || each < least {
				least = each
			}
		}
	}
	return least, nil
}
