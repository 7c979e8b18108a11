package job

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"
)

const (
	// grace is how long a worker that is told to stop may take, before it is killed.
	grace = 3 * time.Second
	// tick is the unit in which patience runs out, so that a job which was suspended has lost only one.
	tick = 100 * time.Millisecond
	// startPatience is for a worker to open its device, where the driver may have kernels to compile.
	startPatience = 10 * time.Minute
)

// UsageError is a worker's complaint about its arguments.
type UsageError struct{ error }

// crash is the end of a worker that was not asked for.
type crash struct {
	candidate string // that is to blame, if any
	how       string
}

func (c *crash) Error() string { return c.how }

// worker is a supervisor's end of one process.
type worker struct {
	cmd      *exec.Cmd
	in       io.WriteCloser
	messages chan message // closed when the process has ended
	note     func(string)
	model    string
}

// start returns a worker that is ready. Its log goes to note, a line at a time.
func start(ctx context.Context, cmd *exec.Cmd, note func(string)) (*worker, error) {
	in, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	out, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	cmd.Stderr = cmd.Stdout
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("starting a worker: %w", err)
	}
	w := &worker{cmd: cmd, in: in, messages: make(chan message), note: note}
	go w.listen(out)
	hello, err := w.await(ctx, startPatience)
	if err != nil {
		w.stop()
		return nil, err
	}
	w.model = hello.Text
	return w, nil
}

func (w *worker) listen(out io.Reader) {
	defer close(w.messages)
	for lines := bufio.NewReader(out); ; {
		line, err := lines.ReadString('\n')
		log, text, _ := strings.Cut(line, mark)
		if log = strings.TrimRight(log, "\r\n"); log != "" {
			w.note(log)
		}
		var m message
		if json.Unmarshal([]byte(text), &m) == nil {
			w.messages <- m
		}
		if err != nil {
			_ = w.cmd.Wait() // its outcome is in ProcessState
			return
		}
	}
}

// ask returns the result of a request, or a *crash if no turn ends within patience, or the process does.
func (w *worker) ask(ctx context.Context, r request, patience time.Duration) (Result, error) {
	_ = json.NewEncoder(w.in).Encode(r) // if the worker is dead, await says how it died
	reply, err := w.await(ctx, patience)
	return reply.Result, err
}

// await returns the next message that is no turn.
func (w *worker) await(ctx context.Context, patience time.Duration) (message, error) {
	clock := time.NewTicker(tick)
	defer clock.Stop()
	for candidate, waited := "", time.Duration(0); ; {
		select {
		case <-ctx.Done():
			last, obeyed := w.stop()
			switch last.Kind {
			case done: // just in time
				return last, nil
			case turn:
				candidate = last.Text
			}
			if !obeyed && candidate != "" {
				w.note(candidate + " would not stop, and may hang. It is excluded only once it outlasts the hang timeout.")
			}
			return message{}, context.Cause(ctx)
		case <-clock.C:
			if waited += tick; waited > patience {
				_ = w.cmd.Process.Kill() // it may just have ended
				return message{}, &crash{candidate, fmt.Sprintf("hung for %v", patience.Round(tick))}
			}
		case m, alive := <-w.messages:
			switch {
			case !alive && killed(w.cmd.ProcessState): // by the system or a person, and not by what it ran
				return m, &crash{"", "was killed"}
			case !alive:
				return m, &crash{candidate, fmt.Sprintf("crashed (%v)", w.cmd.ProcessState)}
			case m.Kind == lost:
				return m, &crash{candidate, fmt.Sprintf("faulted (%s)", m.Text)}
			case m.Kind == failed:
				return m, errors.New(m.Text)
			case m.Kind == misused:
				return m, UsageError{errors.New(m.Text)}
			case m.Kind != turn:
				return m, nil
			}
			candidate, waited = m.Text, 0
		}
	}
}

func killed(state *os.ProcessState) bool {
	status, _ := state.Sys().(syscall.WaitStatus)
	return status.Signaled() && slices.Contains([]syscall.Signal{syscall.SIGKILL, syscall.SIGHUP, syscall.SIGINT, syscall.SIGTERM}, status.Signal())
}

// stop ends the process, and returns its last message and whether it ended unforced. It may be called again.
func (w *worker) stop() (last message, obeyed bool) {
	_ = w.in.Close()
	force := time.AfterFunc(grace, func() { _ = w.cmd.Process.Kill() })
	// A process that is stuck in the driver may outlast even a kill.
	for abandon := time.After(2 * grace); ; {
		select {
		case m, alive := <-w.messages:
			if !alive {
				return last, force.Stop()
			}
			last = m
		case <-abandon:
			return last, false
		}
	}
}
