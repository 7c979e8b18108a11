package job

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/workload"
)

func item(m, n, k, count int) workload.Item {
	return workload.Item{Shape: gemm.Shape{M: m, N: n, K: k, Type: gemm.BF16}.Canonical(), Count: count}
}

func TestShapesWithTheMostTotalTimeGoFirst(t *testing.T) {
	want := []workload.Item{
		item(1, 4096, 4096, 32), // few FLOPs, but each call reads all the weights
		item(4096, 4096, 4096, 1),
		item(8, 8, 8, 30),
		item(512, 512, 512, 1),
		item(8192, 8192, 8192, 0),
	}
	items := slices.Clone(want)
	slices.Reverse(items)

	got := Shard{}.Shapes(items)
	if !slices.EqualFunc(got, want, func(s gemm.Shape, it workload.Item) bool { return s == it.Shape }) {
		t.Errorf("got %v", got)
	}
}

func TestEachShapeGoesToOneShardInAnyInputOrder(t *testing.T) {
	var items []workload.Item
	for i := range 50 {
		items = append(items, item(1+i%10, 1+i/10, 8, 1)) // with many ties
	}

	random := rand.New(rand.NewPCG(1, 1))
	owners := map[gemm.Shape]int{}
	for index := range 7 {
		random.Shuffle(len(items), func(i, j int) { items[i], items[j] = items[j], items[i] })
		shapes := Shard{index, 7}.Shapes(items)
		for _, s := range shapes {
			owners[s]++
		}
		if len(shapes) != 7 && len(shapes) != 8 {
			t.Errorf("shard %d has %d shapes", index, len(shapes))
		}
	}
	if len(owners) != len(items) {
		t.Errorf("got %v", owners)
	}
}

func TestParseShardCountsFromZeroOrOne(t *testing.T) {
	for text, want := range map[string]Shard{
		"0/4": {0, 4}, "3/4": {3, 4}, "4/4": {0, 4},
		"5/4": {}, "-1/4": {}, "0/0": {}, "3": {}, "1/2/3": {},
	} {
		wantError := want == Shard{}
		got, err := ParseShard(text)
		if got != want || (err != nil) != wantError {
			t.Errorf("%s: got %v, %v", text, got, err)
		}
	}
}

func TestTheShardComesFromTheSchedulersEnvironment(t *testing.T) {
	for _, test := range []struct {
		env  string // with the prefix SLURM_ARRAY_TASK_ left out
		want Shard
		says string // part of the notice or the error
	}{
		{"", Shard{}, ""},
		{"ID=0 COUNT=4 MIN=0 MAX=3", Shard{0, 4}, "Slurm"},
		{"ID=4 COUNT=4 MIN=1 MAX=4 STEP=1", Shard{3, 4}, "Slurm"},
		{"ID=14 COUNT=3 MIN=10 MAX=18 STEP=4", Shard{1, 3}, "Slurm"},
		{"ID=2 COUNT=3 MIN=1 MAX=7", Shard{}, "not evenly spaced"},
		{"ID=2", Shard{}, `$SLURM_ARRAY_TASK_COUNT is ""`},
		{"JOB_COMPLETION_INDEX=2 JOB_COMPLETIONS=8", Shard{2, 8}, "indexed Job"},
		{"JOB_COMPLETION_INDEX=2", Shard{}, "Set JOB_COMPLETIONS"},
		{"JOB_COMPLETION_INDEX=8 JOB_COMPLETIONS=8", Shard{}, "has 8 tasks"},
	} {
		got, says, err := ShardFromEnvironment(func(name string) string {
			prefix := strings.TrimPrefix(name, "SLURM_ARRAY_TASK_") + "="
			for setting := range strings.FieldsSeq(test.env) {
				if value, set := strings.CutPrefix(setting, prefix); set {
					return value
				}
			}
			return ""
		})
		if err != nil {
			says = err.Error()
		}
		if got != test.want || !strings.Contains(says, test.says) || (says == "") != (test.says == "") {
			t.Errorf("%+v: got %v, %q", test, got, says)
		}
	}
}
