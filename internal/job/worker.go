package job

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"
)

const (
	// startTimeout is how long a worker may take to open its device. It is long, because the driver may have to
	// JIT-compile kernels.
	startTimeout = 10 * time.Minute
	// stopTimeout is how long a worker may take to exit after it is asked to, before it is killed.
	stopTimeout = 3 * time.Second
	// timeoutTick is the unit in which the start and hang timeouts are counted. Counting ticks instead of
	// reading the clock means that a suspension of the job, however long, uses up only one tick.
	timeoutTick = 100 * time.Millisecond
)

// UsageError reports a mistake that a worker found in its arguments.
type UsageError struct{ error }

// worker is a supervisor's handle on one worker process.
type worker struct {
	cmd      *exec.Cmd
	stdin    io.WriteCloser
	messages chan message // closed when the process has exited
	log      func(line string)
	model    string // of the worker's device
	requests int    // the number that the worker has been sent
	// oomKillsBefore is what [oomKills] returned before the process was started, or was sent its last request.
	oomKillsBefore string
	// shortage is set if the process has said that it is dying for lack of a resource. It may be read only after
	// messages is closed.
	shortage error
}

// startWorker starts a worker process and waits until it is ready. Each line that the process prints, other
// than its messages, goes to log.
func startWorker(ctx context.Context, cmd *exec.Cmd, log func(line string)) (*worker, error) {
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	output, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	cmd.Stderr = cmd.Stdout
	w := &worker{cmd: cmd, stdin: stdin, messages: make(chan message), log: log, oomKillsBefore: oomKills()}
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("starting a worker: %w", err)
	}

	go w.readOutput(output)

	first, err := w.awaitReply(ctx, startTimeout)
	if err != nil {
		w.stop()
		return nil, err
	}
	w.model = first.Text
	return w, nil
}

// readOutput splits the process's output into log lines and messages, until the process exits.
func (w *worker) readOutput(output io.Reader) {
	defer close(w.messages)

	reader := bufio.NewReader(output)
	for {
		line, err := reader.ReadString('\n')

		logText, messageText, _ := strings.Cut(line, messagePrefix)
		logText = strings.TrimRight(logText, "\r\n")
		if w.shortage == nil {
			w.shortage = shortageIn(logText)
		}
		if logText != "" && w.shortage == nil { // The stack traces that follow a shortage would help nobody.
			w.log(logText)
		}
		var m message
		if json.Unmarshal([]byte(messageText), &m) == nil {
			w.messages <- m
		}

		if err != nil {
			_ = w.cmd.Wait() // exitError reads the outcome from ProcessState
			return
		}
	}
}

// tune sends a request and returns its result. It returns a *crashError if the process dies, loses its device,
// or sends no message for longer than hangTimeout. If it dies for lack of host memory, [isShortage] accepts the error.
func (w *worker) tune(ctx context.Context, req request, hangTimeout time.Duration) (Result, error) {
	w.requests++
	w.oomKillsBefore = oomKills()
	_ = json.NewEncoder(w.stdin).Encode(req) // if the worker is dead, awaitReply reports how it died
	reply, err := w.awaitReply(ctx, hangTimeout)
	return reply.Result, err
}

// awaitReply waits for the next message other than a turn. Each turn restarts the timeout, and names the
// candidate to blame for a crash. If the timeout expires, awaitReply kills the process.
func (w *worker) awaitReply(ctx context.Context, timeout time.Duration) (message, error) {
	ticker := time.NewTicker(timeoutTick)
	defer ticker.Stop()

	var candidate string
	var waited time.Duration
	for {
		select {
		case <-ctx.Done():
			return w.interrupt(ctx, candidate)

		case <-ticker.C:
			waited += timeoutTick
			if waited > timeout {
				_ = w.cmd.Process.Kill() // fails only if the process has just exited
				return message{}, &crashError{candidate, fmt.Sprintf("hung for %v", timeout.Round(timeoutTick))}
			}

		case m, alive := <-w.messages:
			if !alive {
				return message{}, w.exitError(candidate)
			}
			if m.Kind != msgRunning {
				return m, replyError(m, candidate)
			}
			candidate = m.Text
			waited = 0
		}
	}
}

// interrupt stops a worker whose context has ended while the given candidate was running. It returns the
// worker's reply if the shape was finished just in time, and otherwise the context's cause.
func (w *worker) interrupt(ctx context.Context, candidate string) (message, error) {
	last, graceful := w.stop()
	switch last.Kind {
	case msgDone:
		return last, nil
	case msgRunning:
		candidate = last.Text
	}

	if !graceful && candidate != "" {
		w.log(fmt.Sprintf("Candidate %s did not stop when asked, and may have hung. "+
			"It will be excluded only if it runs for longer than --hang-timeout.", candidate))
	}
	return message{}, context.Cause(ctx)
}

// replyError returns the error that a reply reports, or nil if it reports none.
func replyError(reply message, candidate string) error {
	switch reply.Kind {
	case msgDeviceLost:
		return &crashError{candidate, fmt.Sprintf("faulted (%s)", reply.Text)}
	case msgFailed:
		return errors.New(reply.Text)
	case msgUsageError:
		return UsageError{errors.New(reply.Text)}
	}
	return nil
}

// externalSignals come from the system or from a person, so no candidate is to blame for them.
var externalSignals = []syscall.Signal{syscall.SIGKILL, syscall.SIGHUP, syscall.SIGINT, syscall.SIGTERM}

// exitError describes the unexpected exit of a worker that was running the given candidate.
func (w *worker) exitError(candidate string) error {
	state := w.cmd.ProcessState
	status, _ := state.Sys().(syscall.WaitStatus)
	switch {
	case w.shortage != nil:
		return w.shortage
	case status.Signaled() && status.Signal() == syscall.SIGKILL && oomKills() != w.oomKillsBefore:
		return errOutOfMemory
	case status.Signaled() && slices.Contains(externalSignals, status.Signal()):
		return &crashError{cause: "was killed"}
	}
	return &crashError{candidate, fmt.Sprintf("crashed (%v)", state)}
}

// stop asks the process to exit, and kills it after stopTimeout. It returns the last message that arrived
// meanwhile, and whether the process exited without being killed. It is safe to call stop more than once.
func (w *worker) stop() (last message, graceful bool) {
	_ = w.stdin.Close()
	killTimer := time.AfterFunc(stopTimeout, func() { _ = w.cmd.Process.Kill() })

	// A process that is stuck in the driver may survive even a kill, so the wait has a limit too.
	giveUp := time.After(2 * stopTimeout)
	for {
		select {
		case m, alive := <-w.messages:
			if !alive {
				return last, killTimer.Stop()
			}
			last = m
		case <-giveUp:
			return last, false
		}
	}
}
