package resolver

import (
	"slices"
	"strings"
	"testing"

	"github.com/gemmtune/gemmtune/cache"
)

func TestCuBLASLtIsNeverLentAConfigurationThatItDidNotChoose(t *testing.T) {
	entrantOf := func(fullName string) cache.Entrant {
		family, name, _ := strings.Cut(fullName, "/")
		return cache.Entrant{Family: family, Name: name, Outcome: cache.Unreached}
	}
	offers := []cache.Entrant{
		entrantOf("cublaslt/first"), entrantOf("realign/starts+cublaslt:first"), entrantOf("realign/ends+cublaslt:first"),
		entrantOf("realign/ends+cublaslt:second"),
	}
	for finalist, want := range map[string]string{
		"skinny/8x8_w4": "skinny/8x8_w4", "realign/ends+cutlass:x": "realign/ends+cutlass:x", "mine": "",
		"cublaslt/searched": "", "realign/ends_1x8x8+cublaslt:searched": "realign/ends+cublaslt:first realign/ends+cublaslt:second",
	} {
		lent, err := new(Resolver).lend(Request{}, entrantOf(finalist), slices.Values(offers))
		var got []string
		for _, e := range lent {
			got = append(got, e.FullName())
		}
		if err != nil || strings.Join(got, " ") != want {
			t.Errorf("%s: got %q, %v", finalist, got, err)
		}
	}
}
