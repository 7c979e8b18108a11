package store

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/gemmtune/gemmtune/cache"
)

// TestMain runs the tests, unless CACHE_TEST_WRITER names a database. The process then acts as a writer: it stores
// the decisions for a range of M, and prints each M once its decision is stored.
func TestMain(m *testing.M) {
	path := os.Getenv("CACHE_TEST_WRITER")
	if path == "" {
		os.Exit(m.Run())
	}
	first, _ := strconv.Atoi(os.Args[1])
	count, _ := strconv.Atoi(os.Args[2])
	lockTimeout = time.Minute // the machine may be crowded
	db, err := Open(path)
	for m := first; err == nil && m < first+count; m++ {
		if err = db.Put(context.Background(), decision(m)); err == nil {
			fmt.Println(m)
		}
	}
	if err != nil {
		panic(err)
	}
}

func writer(t *testing.T, path string, first, count int) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), os.Args[0], strconv.Itoa(first), strconv.Itoa(count))
	cmd.Env, cmd.Stderr = append(os.Environ(), "CACHE_TEST_WRITER="+path), os.Stderr
	return cmd
}

func TestSixteenProcessesLoseNothingWhileTheFileIsCreatedReadAndReplaced(t *testing.T) {
	const writers, each = 16, 10
	eachForm(t, func(t *testing.T, name string) {
		path, errs := filled(t, name, 0), make([]error, writers)
		var writing sync.WaitGroup
		for i := range errs {
			writing.Go(func() { errs[i] = writer(t, path, 1+i*each, each).Run() })
		}
		done := make(chan struct{})
		go func() { writing.Wait(); close(done) }()
		var pause time.Duration
		for seen, finished := 0, false; !finished; {
			select {
			case <-done:
				finished = true
			case <-time.After(pause):
			}
			start := time.Now()
			if err := Rewrite(t.Context(), path, func(old *DB) (*DB, error) { return old, nil }); !errors.Is(err, cache.ErrBusy) {
				ok(t, err)
			}
			now := open(t, path).Len()
			if now < seen || finished && now != writers*each {
				t.Fatalf("it had %d decisions, and has %d: %v", seen, now, errors.Join(errs...))
			}
			seen = now
			pause = min(time.Since(start), time.Second) // so that a slow machine leaves the writers their share of the lock
		}
		ok(t, errors.Join(errs...))
	})
}

func TestAKillAtAnyMomentKeepsAllThatWasReported(t *testing.T) {
	eachForm(t, func(t *testing.T, name string) {
		random := rand.New(rand.NewPCG(3, 4))
		var path string
		var reported []int
		for round := range 24 {
			if round%6 == 0 {
				path, reported = filled(t, name, 0), nil
			}
			cmd := writer(t, path, 1+round*1000, 1000)
			out, err := cmd.StdoutPipe()
			ok(t, errors.Join(err, cmd.Start()))
			// Half die around their start, and so as they create the file, and half among their writes.
			kill := time.AfterFunc(time.Hour, func() { _ = cmd.Process.Kill() })
			delay := time.Duration(random.IntN(10_000)) * time.Microsecond
			if round%2 == 0 {
				kill.Reset(delay)
			}
			for lines := bufio.NewScanner(out); lines.Scan(); {
				m, _ := strconv.Atoi(lines.Text())
				reported = append(reported, m)
				if m%1000 == 1 && round%2 == 1 {
					kill.Reset(delay)
				}
			}
			_ = cmd.Wait()
			db := open(t, path)
			for _, m := range reported {
				if found, err := db.Get(decision(m).Key); len(found) != 1 {
					t.Fatalf("round %d lost M = %d: %v", round, m, err)
				}
			}
		}
	})
}
