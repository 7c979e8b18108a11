package job

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/gemmtune/gemmtune/autotune"
	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/race"
	"github.com/gemmtune/gemmtune/internal/rig"
)

// flushTries is how many times a worker tries to write to a database that another process has locked.
const flushTries = 5

// Serve is the main loop of a worker process. It answers the requests that it reads from in until that input
// ends, and then closes the engine.
//
// If the worker is still running some seconds after the end of its input, Serve exits the process: a kernel
// has hung, and the supervisor that would kill the worker may be gone.
func Serve(engine *autotune.Engine, in io.Reader, out io.Writer) error {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()

	requests := make(chan request, 1)
	go func() {
		defer close(requests)
		readRequests(in, requests)
		cancel()
		time.AfterFunc(2*stopTimeout, func() { os.Exit(1) })
	}()

	info := engine.Device().Info()
	if err := checkIdle(engine.Device()); errors.Is(err, rig.ErrBusy) {
		fmt.Fprintf(out, "Warning: on %s, %v. No decision is stored until the device is idle.\n", info.Address, err)
	}
	send(out, message{Kind: ready, Text: info.Model})

	for req := range requests {
		reply := decide(ctx, engine, req, out)
		// After a cancellation, an error says nothing about the shape, so only a plan is worth reporting.
		hasPlan := reply.Result.Source != ""
		if ctx.Err() == nil || hasPlan {
			send(out, reply)
		}
		if reply.Kind == lost || reply.Kind == failed {
			return nil // closing the engine would only repeat the error
		}
	}
	return engine.Close()
}

// ReportStartError tells the supervisor why a worker could not open its engine. If isUsage is true,
// [Job.Run] returns the error as a [UsageError].
func ReportStartError(out io.Writer, err error, isUsage bool) {
	kind := failed
	if isUsage {
		kind = misused
	}
	send(out, message{Kind: kind, Text: err.Error()})
}

// readRequests decodes requests into a channel until the input ends or is malformed.
func readRequests(in io.Reader, requests chan<- request) {
	decoder := json.NewDecoder(in)
	for {
		var req request
		if decoder.Decode(&req) != nil {
			return
		}
		requests <- req
	}
}

// send writes a message to the supervisor. It ignores errors: a supervisor that has exited has also closed the
// worker's input, which stops the worker.
func send(out io.Writer, m message) {
	text, _ := json.Marshal(m)
	fmt.Fprintf(out, "%s%s\n", messagePrefix, text)
}

// checkIdle returns a [rig.ErrBusy] if other work is running on the device.
func checkIdle(dev device.Device) error {
	r, err := rig.New(dev)
	if err != nil {
		return err
	}
	return errors.Join(r.Quiet(), r.Close())
}

func decide(ctx context.Context, engine *autotune.Engine, r request, out io.Writer) message {
	shape, err := gemm.Parse(r.Shape)
	if err != nil {
		return message{Kind: failed, Text: err.Error()}
	}
	announce := func(name string) { send(out, message{Kind: turn, Text: name}) }
	plan, err := engine.DispatchContext(race.WithWatch(ctx, race.Watch{Turn: announce, Fatal: r.Fatal}), shape)
	if errors.Is(err, device.ErrLost) {
		_, cause, _ := strings.Cut(err.Error(), device.ErrLost.Error()+": ")
		return message{Kind: lost, Text: cause}
	} else if err != nil {
		return message{Kind: done, Result: Result{Failure: err.Error()}}
	}
	// What is reported must be on disk, for the next shape may be this process's last.
	err = engine.Flush()
	for try := 1; try < flushTries && errors.Is(err, cache.ErrBusy); try++ {
		announce("")
		err = engine.Flush()
	}
	if err != nil {
		return message{Kind: failed, Text: fmt.Sprintf("the decision for %v cannot be stored: %v", shape, err)}
	}
	d := plan.Decision()
	result := Result{Source: string(plan.Source()), Variant: d.Variant, Winner: plan.Entrant(), Default: d.Default(), Families: d.Families}
	if err := plan.Unsettled(); err != nil {
		result.Unsettled = err.Error()
	}
	return message{Kind: done, Result: result}
}
