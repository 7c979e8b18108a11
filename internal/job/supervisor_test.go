package job

import (
	"testing"
	"time"

	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/testkit"
)

func TestTheHangTimeoutAllowsForEveryRoutingAndEveryGroup(t *testing.T) {
	s := supervisor{job: &jobState{}, address: device.Host}
	for key, want := range map[string]time.Duration{
		"5x1000x1000:nt":            time.Second,
		"5x1000x1000:nt:groups=100": 3 * (1 + 20) * time.Second,
		"1000x1000x5:tn:groups=100": 3 * (1 + 20) * time.Second,
	} {
		shape, err := gemm.Parse(key)
		testkit.OK(t, err)
		if got := s.hangTimeout(shape); got != want {
			t.Errorf("%s gets %v, want %v", key, got, want)
		}
	}
}
