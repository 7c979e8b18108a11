package sm_test

import (
	"fmt"
	"testing"

	"github.com/gemmtune/gemmtune/sm"
)

func Example() {
	fmt.Println(sm.Capability{Major: 9, Minor: 0}.Tier())
	// Output: sm90
}

func TestHopperCodeIsForHopperAlone(t *testing.T) {
	for _, c := range []sm.Capability{{5, 0}, {7, 5}, {8, 0}, {8, 9}, {10, 0}, {12, 0}} {
		if c.Tier() == sm.SM90 {
			t.Errorf("%v gets the SM90 kernels", c)
		}
	}
}
