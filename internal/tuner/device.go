package tuner

import (
	"context"
	"errors"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/rig"
)

// locks has a lock for each key. The wait for a lock ends with the waiter's context.
type locks[Key comparable] struct{ semaphores sync.Map }

func (l *locks[Key]) lock(ctx context.Context, key Key) (unlock func(), err error) {
	stored, _ := l.semaphores.LoadOrStore(key, semaphore.NewWeighted(1))
	lock := stored.(*semaphore.Weighted)
	if lock.Acquire(ctx, 1) != nil {
		return nil, context.Cause(ctx)
	}
	return func() { lock.Release(1) }, nil
}

// deviceLocks are keyed by a device's address. They belong to the process, because the races of two engines on
// one device would disturb each other.
var deviceLocks locks[string]

// lockDevice waits until no race or check is running on the tuner's device.
func (t *Tuner) lockDevice(ctx context.Context) (unlock func(), err error) {
	return deviceLocks.lock(ctx, t.Device.Info().Address)
}

// BetweenRaces calls f while no race is running on the device, so that f's launches disturb none.
func (t *Tuner) BetweenRaces(ctx context.Context, f func() error) error {
	unlock, err := t.lockDevice(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	return f()
}

// withScratch calls f with scratch operands for a shape. The caller holds the device's lock.
func (t *Tuner) withScratch(ctx context.Context, shape gemm.Shape, method rig.Method, f func(*rig.Scratch) error) (err error) {
	if t.rig == nil {
		t.rig, err = rig.New(t.Device)
		if err != nil {
			return err
		}
	}
	scratch, err := t.rig.NewScratch(ctx, shape, method)
	if err != nil {
		return err
	}
	defer func() {
		// A device that fails here matters more than a budget that ran out before.
		if closeErr := scratch.Close(); closeErr != nil && (err == nil || errors.Is(err, ErrBudget)) {
			err = closeErr
		}
	}()
	return f(scratch)
}
