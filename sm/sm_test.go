package sm_test

import (
	"fmt"
	"testing"

	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/sm"
)

func Example() {
	ada := sm.Capability{Major: 8, Minor: 9}
	fmt.Println(ada.Tier(), ada.SharedBytes()>>10, ada.HasTensorCores(gemm.BF16))
	// Output: sm89 99 true
}

func TestEveryCapabilityGetsItsTier(t *testing.T) {
	for tier, capabilities := range map[sm.Tier][]string{
		sm.Fallback: {"5.0", "5.2", "5.3", "6.0", "6.1", "6.2", "7.0", "7.2", "7.5"},
		sm.SM80:     {"8.0", "8.7", "8.8", "9.1", "10.0", "10.3", "11.0", "12.0", "12.1", "13.0", "47.3"},
		sm.SM86:     {"8.6"},
		sm.SM89:     {"8.9"},
		sm.SM90:     {"9.0"},
	} {
		for _, text := range capabilities {
			c, err := sm.Parse(text)
			if err != nil || c.String() != text || c.Tier() != tier || !c.Supported() {
				t.Errorf("%s is %v and gets %v, want %v (%v)", text, c, c.Tier(), tier, err)
			}
			if c.Runs(sm.SM90) != (text == "9.0") {
				t.Errorf("%v runs sm_90a: %t", c, c.Runs(sm.SM90))
			}
			if c.HasTensorCores(gemm.BF16) != (tier != sm.Fallback) {
				t.Errorf("%v has native BF16: %t", c, c.HasTensorCores(gemm.BF16))
			}
		}
	}
}

func TestCodeRunsOnlyOnItsOwnGPUAndLaterOnes(t *testing.T) {
	ampere := sm.Capability{Major: 8, Minor: 6}
	for tier, want := range map[sm.Tier]bool{sm.SM80: true, sm.SM86: true, sm.SM89: false, sm.Fallback: false, 70: false} {
		if ampere.Runs(tier) != want {
			t.Errorf("8.6 runs %v: %t", tier, !want)
		}
	}
}

func TestParseTakesTheUsualSpellings(t *testing.T) {
	for text, want := range map[string]string{"86": "8.6", "SM_86": "8.6", "sm90a": "9.0", "100": "10.0", "121": "12.1"} {
		if got, err := sm.Parse(text); err != nil || got.String() != want {
			t.Errorf("%s gave %v, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "9", "8.", "8.66", "-86", "860", "1000", "ampere"} {
		if got, err := sm.Parse(text); err == nil {
			t.Errorf("%q gave %v", text, got)
		}
	}
}
