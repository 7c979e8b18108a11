package testkit

import (
	"bufio"
	"io"
	"os"
	"testing"
	"time"

	"github.com/gemmtune/gemmtune/cuda"
)

const (
	// rivalVariable is set in the environment of a rival process.
	rivalVariable = "GEMMTUNE_TEST_RIVAL"
	// rivalReady is the line that a rival prints when it starts to use the GPU.
	rivalReady = "spinning\n"
)

// StartRival starts a rival: another process that competes for the GPU's time slices until the test ends. The rival
// runs the same top-level test, which must therefore begin by calling [IsRival].
func StartRival(t *testing.T) {
	t.Helper()
	rival := childProcess(t, rivalVariable)
	rival.Stderr = os.Stderr
	stdin, err := rival.StdinPipe()
	OK(t, err)
	stdout, err := rival.StdoutPipe()
	OK(t, err)

	OK(t, rival.Start())
	t.Cleanup(func() {
		OK(t, stdin.Close()) // the rival stops at the end of its input
		OK(t, rival.Wait())
	})

	if line, err := bufio.NewReader(stdout).ReadString('\n'); line != rivalReady {
		t.Fatalf("the rival process printed %q instead of %q (read error: %v)", line, rivalReady, err)
	}
}

// IsRival reports whether [StartRival] started this process. If so, IsRival first keeps the GPU busy until the
// parent's test ends, and the caller should then just return.
func IsRival(t *testing.T) bool {
	if os.Getenv(rivalVariable) == "" {
		return false
	}
	gpu := OpenGPU(t)
	spin := SpinKernel(t, gpu)
	stream := Stream(t, gpu)

	stopped := make(chan struct{})
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin) // a read error stops the rival too
		close(stopped)
	}()
	_, err := os.Stdout.WriteString(rivalReady)
	OK(t, err)

	for {
		select {
		case <-stopped:
			return true
		default:
			OK(t, spin.Launch(stream, cuda.Grid{Blocks: 1, Threads: 1}, Spin{For: 2 * time.Millisecond}))
			OK(t, stream.Sync())
		}
	}
}
