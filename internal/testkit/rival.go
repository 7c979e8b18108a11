package testkit

import (
	"bufio"
	"io"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/gemmtune/gemmtune/cuda"
)

const rivalReady = "spinning\n"

// StartRival has another process take turns on the GPU for the rest of a test.
// That process runs the same top-level test, which must begin with [IsRival].
func StartRival(t *testing.T) {
	t.Helper()
	rival := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	rival.Env, rival.Stderr = append(os.Environ(), "GEMMTUNE_TEST_RIVAL=1"), os.Stderr
	leash, err := rival.StdinPipe()
	OK(t, err)
	output, err := rival.StdoutPipe()
	OK(t, err)
	OK(t, rival.Start())
	t.Cleanup(func() {
		OK(t, leash.Close())
		OK(t, rival.Wait())
	})
	if said, err := bufio.NewReader(output).ReadString('\n'); said != rivalReady {
		t.Fatalf("the other process said %q, %v", said, err)
	}
}

// IsRival reports whether [StartRival] started this process. If so, it first keeps the GPU busy until it is stopped.
func IsRival(t *testing.T) bool {
	if os.Getenv("GEMMTUNE_TEST_RIVAL") == "" {
		return false
	}
	gpu := OpenGPU(t)
	spin, stream := SpinKernel(t, gpu), Stream(t, gpu)
	stopped := make(chan struct{})
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin) // an error ends it as well
		close(stopped)
	}()
	_, err := os.Stdout.WriteString(rivalReady)
	for OK(t, err); ; OK(t, stream.Sync()) {
		select {
		case <-stopped:
			return true
		default:
			OK(t, spin.Launch(stream, cuda.Grid{Blocks: 1, Threads: 1}, Spin{For: 2 * time.Millisecond}))
		}
	}
}
