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

// flushTries is how often a worker waits for a database that is busy.
const flushTries = 5

// Serve is the whole life of a worker process, once it has an engine. It exits the process if the end of its
// input finds it stuck, since its supervisor may be gone.
func Serve(engine *autotune.Engine, in io.Reader, out io.Writer) error {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	requests := make(chan request, 1)
	go func() {
		defer close(requests)
		for decoder := json.NewDecoder(in); ; {
			var r request
			if decoder.Decode(&r) != nil {
				cancel()
				time.AfterFunc(2*grace, func() { os.Exit(1) })
				return
			}
			requests <- r
		}
	}()
	if err := look(engine.Device()); errors.Is(err, rig.ErrBusy) {
		fmt.Fprintf(out, "Warning: on %s, %v. No decision is stored while that lasts.\n", engine.Device().Info().Address, err)
	}
	send(out, message{Kind: ready, Text: engine.Device().Info().Model})
	for r := range requests {
		reply := decide(ctx, engine, r, out)
		if ctx.Err() == nil || reply.Result.Source != "" {
			send(out, reply)
		}
		if reply.Kind == lost || reply.Kind == failed {
			return nil // closing the engine would only say it again
		}
	}
	return engine.Close()
}

// Decline tells the supervisor why a worker has no engine.
func Decline(out io.Writer, err error, isUsage bool) {
	send(out, message{Kind: map[bool]kind{false: failed, true: misused}[isUsage], Text: err.Error()})
}

// send ignores errors: a supervisor that has gone has also closed the worker's input.
func send(out io.Writer, m message) {
	text, _ := json.Marshal(m)
	fmt.Fprintf(out, "%s%s\n", mark, text)
}

func look(dev device.Device) error {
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
