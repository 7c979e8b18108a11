package dl

import (
	"runtime"
	"strings"
	"sync"
	"testing"
)

func TestAFailureKeepsItsReasonThoughGoroutinesChangeThreads(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("its reasons do not name the library")
	}
	var group sync.WaitGroup
	for _, name := range strings.Fields("a b c d e f g h i j k l m n o p") {
		name = "libgemmtune-missing-" + name
		group.Go(func() {
			for range 500 {
				if _, err := Open(name); err == nil || !strings.Contains(err.Error(), name) {
					t.Errorf("opening %s: %v", name, err)
					return
				}
			}
		})
	}
	group.Wait()
}
