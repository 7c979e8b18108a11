package plan

import (
	"errors"
	"slices"
	"testing"

	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/internal/testkit"
)

func TestARouteThatLackedMemoryIsBuiltAgain(t *testing.T) {
	failures := []error{device.ErrOutOfMemory, errors.New("broken")}
	r := route{build: func() (_ candidates.Kernel, err error) {
		err, failures = failures[0], failures[1:]
		return candidates.Kernel{}, err
	}}
	for _, want := range append(slices.Clone(failures), failures[1]) {
		_, err := r.load()
		testkit.Is(t, err, want)
	}
}
