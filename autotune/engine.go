// Package autotune finds the fastest correct kernel for each GEMM shape, and remembers it.
//
// [Dispatch] turns a shape into a [Plan], and [Plan.Run] enqueues it. The first Dispatch of a shape
// races the candidates on the device and stores the decision. Later ones, in this process or
// another, time nothing.
package autotune

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/inflight"
	"github.com/gemmtune/gemmtune/internal/lookup"
	"github.com/gemmtune/gemmtune/internal/rig"
	"github.com/gemmtune/gemmtune/internal/store"
)

// Engine dispatches GEMMs on one device. It is safe for concurrent use.
type Engine struct {
	options Options
	backend *backend

	// cache is the first of the finder's layers, and the one that is written.
	cache    *store.DB
	finder   lookup.Finder
	unread   error
	ownFault atomic.Bool // has been logged

	slots index
	live  sync.Map // the *launchers of every plan, to be released

	hits            counter
	misses          missLog
	raced           history
	races, raceTime atomic.Int64

	// turn is held by whoever races or checks on the device, and guards rig, which is loaded then.
	turn lock
	rig  *rig.Rig

	calls     inflight.Calls
	closing   context.Context
	interrupt context.CancelFunc
	close     func() error
}

var errClosed = fmt.Errorf("engine: %w", device.ErrClosed)

// Open returns an engine. It never picks the host device unasked: with no GPU, it fails.
// A database that cannot be read is no failure: see [Engine.DatabaseError].
func Open(options Options) (*Engine, error) {
	options, err := options.resolve()
	if err != nil {
		return nil, err
	}
	e := &Engine{options: options}
	e.slots.limit = cmp.Or(options.MaxPlans, defaultMaxPlans)
	e.misses.file, e.misses.tallies = options.MissFile, map[gemm.Shape]tally{}
	if e.backend, err = openBackend(options); err != nil {
		return nil, err
	}
	if err := e.openDatabases(); err != nil {
		return nil, errors.Join(err, e.backend.close())
	}
	e.turn = turnOf(e.Device())
	e.closing, e.interrupt = context.WithCancel(context.Background())
	e.close = sync.OnceValue(e.shutDown)
	return e, nil
}

// Device returns the engine's device, from which streams and buffers come.
// On a GPU it is a *cuda.Device, which can also borrow streams.
func (e *Engine) Device() device.Device { return e.backend.device }

// owns returns an error unless a stream is on the engine's device.
func (e *Engine) owns(stream *device.Stream) error {
	switch stream.Device() {
	case e.Device():
		return nil
	case nil:
		return fmt.Errorf("%w: the stream is nil", device.ErrInvalidOperand)
	}
	if got, want := stream.Device().Info().Address, e.Device().Info().Address; got != want {
		return fmt.Errorf("%w: the stream is on %s, and the engine on %s", device.ErrInvalidOperand, got, want)
	}
	return nil
}

// Flush writes any decision that could not be stored when it was made, and the counts of recorded misses.
// If it returns nil, every settled decision is in the database.
func (e *Engine) Flush() error {
	return errors.Join(e.cache.Flush(context.Background()), e.flushMisses())
}

// Close ends any race, flushes, waits for the work on the device's streams, and frees everything:
// those streams, their buffers and the plans. It returns the errors still in the streams' queues.
// Closing again returns the same result. While a stream is being captured, it only returns an error.
func (e *Engine) Close() error {
	if e.Device().Memory().Capturing() {
		return fmt.Errorf("closing the engine: %w", device.ErrCapturing)
	}
	return e.close()
}

func (e *Engine) shutDown() error {
	e.interrupt()
	e.calls.Close()
	e.slots.clear() // or each plan and its clean-up would keep one another alive
	err := e.Flush()
	if e.rig != nil {
		err = errors.Join(err, e.rig.Close())
	}
	// The streams must finish before their kernels are unloaded.
	err = errors.Join(err, e.Device().Memory().Close())
	for l := range e.live.Range {
		err = errors.Join(err, l.(*launchers).release())
	}
	if err = errors.Join(err, e.backend.close()); err != nil {
		return terse{err} // a lost device fails every release alike
	}
	return nil
}

// during calls f with a context that also ends when the engine closes, which waits for f.
func (e *Engine) during(ctx context.Context, f func(context.Context) error) error {
	if !e.calls.Enter() {
		return errClosed
	}
	defer e.calls.Leave()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(e.closing, func() { cancel(errClosed) })()
	return f(ctx)
}
