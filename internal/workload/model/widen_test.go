package model

import (
	"slices"
	"strings"
	"testing"

	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/workload"
)

func TestWideningChangesOnlyTheTokens(t *testing.T) {
	for seen, want := range map[string]string{
		"7x96x64:bf16:nt:epilogue=bias 1x96x64:bf16:nt:epilogue=bias": "30x96x64:bf16:nt:epilogue=bias",
		"7x96x64:f16:nn:lda=72:ldc=128":                               "30x96x64:f16:nn:lda=72:ldc=128",
		"96x64x7:bf16:tn":                                             "96x64x30:bf16:tn",
		"7x7x64:bf16:nt:batch=8 7x96x64:bf16:tt 0x96x64:bf16:nt":      "",
		// The dense layer shows that each token goes to four experts.
		"7x8x64:bf16:nt 28x96x64:bf16:nt:groups=8 96x64x28:bf16:tn:groups=8": "30x8x64:bf16:nt 120x96x64:bf16:nt:groups=8 96x64x120:bf16:tn:groups=8",
		"28x96x64:bf16:nt:groups=8": "30x96x64:bf16:nt:groups=8",
	} {
		var set workload.Set
		for key := range strings.FieldsSeq(seen) {
			shape, err := gemm.Parse(key)
			if err != nil {
				t.Fatal(err)
			}
			if err := set.Add(workload.Item{Shape: shape, Count: 3}); err != nil {
				t.Fatal(err)
			}
		}

		items, err := Widen(set.Items(), []TokenRange{{30, 30}})
		var got []string
		for _, item := range items {
			got = append(got, item.Shape.String())
		}
		isCounted := func(item workload.Item) bool { return item.Count != 0 }
		if err != nil || strings.Join(got, " ") != want || slices.ContainsFunc(items, isCounted) {
			t.Errorf("%s gave %v and %v, want %s", seen, items, err, want)
		}
	}
}

func TestAWidenedPassLendsToEveryOtherInTheRange(t *testing.T) {
	pass := func(tokens int) []workload.Item {
		options := Options{Tokens: []TokenRange{{tokens, tokens}}, Framework: Transformers, Training: true}
		items, err := itemsOf(t, smallMixtral, options)
		if err != nil {
			t.Fatal(err)
		}
		return items
	}

	var seen workload.Set
	if err := seen.Add(pass(11)...); err != nil {
		t.Fatal(err)
	}
	tuned, err := Widen(seen.Items(), []TokenRange{{1, 200}})
	if err != nil {
		t.Fatal(err)
	}
	for tokens := 1; tokens <= 200; tokens++ {
		expectLender(t, tuned, pass(tokens))
	}
}
