package roster

import (
	"testing"

	"github.com/gemmtune/gemmtune/cache"
)

func realigning(name string) cache.Entrant { return cache.Entrant{Family: "realign", Name: name} }

func TestCandidatesAreAlikeByModeAndInnerFamily(t *testing.T) {
	for other, want := range map[string]bool{"ends+cublaslt:b": true, "starts+cublaslt:a": false, "ends+cutlass:a": false, "": false} {
		if Alike(realigning("ends_1x8x8+cublaslt:a"), realigning(other)) != want {
			t.Errorf("%q: want %t", other, want)
		}
	}
}

func TestAWrapperTravelsOnlyIfWhatItWrapsDoes(t *testing.T) {
	for family, want := range map[string]bool{"cutlass": true, "cublaslt": false, "theirs": false} {
		if Travels(realigning(Wrap("ends_1x8x8", family, "a"))) != want {
			t.Errorf("%s: want %t", family, want)
		}
	}
}
