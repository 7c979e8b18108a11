package main

import (
	"bytes"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/gemmtune/gemmtune/internal/testkit"
)

var recordReleased = flag.Bool("record", false, "add what is new to the lists of released names in api/")

// checkReleased fails the test unless each line of a list in api/ is one of the current lines, or the first
// words of one. A new line, or a new word at the end of a line, is an addition and passes.
// With -record, it then writes the current lines to the list, but only if the test has not failed.
func checkReleased(t *testing.T, list string, current []string) {
	t.Helper()
	path := filepath.Join("..", "..", "api", list)
	text, err := os.ReadFile(path)
	testkit.OK(t, err)

	var heading strings.Builder
	for line := range strings.Lines(string(text)) {
		released := strings.TrimSpace(line)
		if released == "" || strings.HasPrefix(released, "#") {
			heading.WriteString(line)
			continue
		}
		keepsLine := func(now string) bool { return strings.HasPrefix(now+" ", released+" ") }
		if !slices.ContainsFunc(current, keepsLine) {
			t.Errorf("this line of api/%s was released, and is gone or has changed: %s", list, released)
		}
	}

	if *recordReleased && !t.Failed() {
		lines := slices.Sorted(slices.Values(current))
		testkit.OK(t, os.WriteFile(path, []byte(heading.String()+strings.Join(lines, "\n")+"\n"), 0o666))
	}
}

// useHostAndTempDB makes tune use the host device and an empty database, whatever the environment says.
func useHostAndTempDB(t *testing.T) {
	for _, entry := range os.Environ() {
		name, _, _ := strings.Cut(entry, "=")
		if prefix, _, _ := strings.Cut(name, "_"); slices.Contains([]string{"GEMMTUNE", "SLURM", "JOB"}, prefix) {
			t.Setenv(name, "")
		}
	}
	t.Setenv("GEMMTUNE_DEVICE", "host")
	t.Setenv("GEMMTUNE_DB", filepath.Join(t.TempDir(), "test.db"))
}

// outputOfTune runs tune on some standard input, and returns its standard output.
// It ends the test if tune exits with another status than the one given.
func outputOfTune(t *testing.T, wantStatus int, stdin string, args ...string) string {
	t.Helper()
	var stdout, stderr bytes.Buffer
	if status := execute(t.Context(), args, console{strings.NewReader(stdin), &stdout, &stderr}); status != wantStatus {
		t.Fatalf("tune %s: exit status %d, want %d\n%s%s", strings.Join(args, " "), status, wantStatus, stdin, &stderr)
	}
	return stdout.String()
}

func TestReleasedCommandsAndFlagsAreKept(t *testing.T) {
	useHostAndTempDB(t)
	root := rootCommand(console{})
	// Cobra would add its own commands and flags only when the command runs.
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	root.InitDefaultVersionFlag()

	checkReleased(t, "flags.txt", commandAndFlagLines(root))
}

// commandAndFlagLines returns the lines of api/flags.txt for a command and its subcommands.
func commandAndFlagLines(cmd *cobra.Command) []string {
	lines := []string{cmd.CommandPath() + " command"}

	cmd.InitDefaultHelpFlag() // This also adds the flags that the command inherits.
	cmd.Flags().VisitAll(func(f *pflag.Flag) {
		line := fmt.Sprintf("%s --%s %s %q", cmd.CommandPath(), f.Name, f.Value.Type(), f.DefValue)
		if f.Shorthand != "" {
			line += " -" + f.Shorthand
		}
		lines = append(lines, line)
	})

	for _, sub := range cmd.Commands() {
		if !sub.Hidden { // Only tune itself runs a hidden command.
			lines = append(lines, commandAndFlagLines(sub)...)
		}
	}
	return lines
}
