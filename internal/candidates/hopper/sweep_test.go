package hopper

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/rig"
	"github.com/gemmtune/gemmtune/internal/testkit"
)

// BenchmarkSweep times the model's best choices in a graph, on some layers of 30B-class models. It reports how much
// slower than the fastest the model's first choice is, and logs the fastest ones. Use it to judge a change to the
// kernel, the table of tiles or the model, with -benchtime 1x.
func BenchmarkSweep(b *testing.B) {
	var keys []string
	for _, layer := range []string{"5120x8192", "2560x5120", "25600x5120", "5120x2048"} {
		for _, tokens := range []int{4, 16, 32, 64, 128, 512, 4096} {
			keys = append(keys, fmt.Sprintf("%dx%s:%s", tokens, layer, blockScaled))
		}
	}
	sweep(b, keys)
}

// BenchmarkGroupedSweep is like [BenchmarkSweep], for the layers of many small experts and of a few large ones.
func BenchmarkGroupedSweep(b *testing.B) {
	var keys []string
	for _, elements := range []string{"bf16:nt", blockScaled} {
		for _, layer := range []string{"1536x2048:groups=128", "2048x768:groups=128", "4096x14336:groups=8"} {
			for _, rows := range []int{8, 128, 1024, 8192, 32768} {
				keys = append(keys, fmt.Sprintf("%dx%s:%s", rows, layer, elements))
			}
		}
	}
	sweep(b, keys)
}

const blockScaled = "e4m3:nt:scale_a=1x128:scale_b=128x128"

func sweep(b *testing.B, keys []string) {
	const swept, logged = 48, 8
	p, _ := openProvider(b)
	p.multiprocessors = p.gpu.Properties().Multiprocessors
	r, err := rig.New(p.gpu)
	testkit.OK(b, err)
	defer func() { testkit.OK(b, r.Close()) }()

	for _, key := range keys {
		b.Run(key, func(b *testing.B) {
			shape := parse(b, key)
			ranked := rankedChoices(shape, p.multiprocessors)
			ranked = ranked[:min(len(ranked), swept)]
			times := timeEach(b, p, r, shape, ranked)
			fastest := slices.SortedFunc(slices.Values(ranked), func(x, y choice) int { return cmp.Compare(times[x], times[y]) })
			b.ReportMetric(float64(times[fastest[0]]), "ns/op")
			b.ReportMetric(float64(times[ranked[0]])/float64(times[fastest[0]]), "first/fastest")

			var log strings.Builder
			for _, c := range fastest[:logged] {
				fmt.Fprintf(&log, "\n%-28v %10v  the model's number %d", c, times[c], 1+slices.Index(ranked, c))
			}
			b.Log(log.String())
		})
	}
}

// timeEach checks each choice, and returns the median of a few samples of it.
func timeEach(b *testing.B, p provider, r *rig.Rig, shape gemm.Shape, all []choice) map[choice]time.Duration {
	const samples, launches = 3, 8
	scratch, err := r.NewScratch(b.Context(), shape, rig.Method{})
	testkit.OK(b, err)
	defer func() { testkit.OK(b, scratch.Close()) }()

	medians := map[choice]time.Duration{}
	for _, c := range all {
		series := &rig.Series{Kernel: candidates.Kernel{Launch: launcher(b, p, shape, c)}, Launches: launches, InGraph: true}
		if err := scratch.Check(b.Context(), series.Kernel); err != nil {
			b.Fatalf("%v: %v", c, err)
		}
		times := make([]time.Duration, samples)
		for i := range times {
			times[i], err = scratch.Sample(b.Context(), series)
			testkit.OK(b, err)
		}
		slices.Sort(times)
		medians[c] = times[samples/2]
	}
	return medians
}
