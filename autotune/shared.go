package autotune

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/gemmtune/gemmtune/gemm"
)

var shared struct {
	opening sync.Mutex
	engine  atomic.Pointer[Engine]
}

// Shared returns the engine that [Dispatch] uses. It is opened on first use with the zero [Options],
// so only the environment configures it. It needs no closing.
func Shared() (*Engine, error) {
	if e := shared.engine.Load(); e != nil && !e.calls.Closed() {
		return e, nil
	}
	shared.opening.Lock()
	defer shared.opening.Unlock()
	if e := shared.engine.Load(); e != nil && !e.calls.Closed() {
		return e, nil
	}
	e, err := Open(Options{})
	shared.engine.Store(e)
	return e, err
}

// Dispatch is [Engine.Dispatch] on the [Shared] engine.
func Dispatch(shape gemm.Shape) (*Plan, error) { return DispatchContext(context.Background(), shape) }

// DispatchContext is [Engine.DispatchContext] on the [Shared] engine.
func DispatchContext(ctx context.Context, shape gemm.Shape) (*Plan, error) {
	e, err := Shared()
	if err != nil {
		return nil, err
	}
	return e.DispatchContext(ctx, shape)
}
