// Package examples runs the examples on the host device.
package examples

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestTheExamplesRun(t *testing.T) {
	if _, err := exec.LookPath("go"); err != nil { // as under Wine
		t.Skip(err)
	}
	db := filepath.Join(t.TempDir(), "test.db")
	for _, step := range []struct {
		command, prints string
		fails           bool
	}{
		{"./shortest", "[5 11 11 25]", false},
		{"./fp8 -width 384", "step 2: the result differs from BF16's by 3.", false},
		{"./experts -width 72", "step 2: the result agrees with a loop over the tokens", false},
		{"./server -width 48 DB", "has not been tuned", true},
		{"../cmd/tune run --shape 16x336x48:nt:epilogue=swiglu --shape 16x48x168:nt", "2 tuned", false},
		{"./server -width 48 DB", "(shipped), after 0 races", false},
	} {
		args := strings.Fields("run " + step.command)
		if last := len(args) - 1; args[last] == "DB" {
			args[last] = db
		}
		cmd := exec.CommandContext(t.Context(), "go", args...)
		cmd.Env = append(os.Environ(), "GEMMTUNE_DEVICE=host", "GEMMTUNE_DB="+db)
		if output, err := cmd.CombinedOutput(); (err != nil) != step.fails || !strings.Contains(string(output), step.prints) {
			t.Errorf("%s: %v\n%s", step.command, err, output)
		}
	}
}
