package race

import (
	"slices"
	"testing"
	"time"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/internal/rig"
	"github.com/gemmtune/gemmtune/internal/testkit"
)

// hill is a default whose neighbours lead, in two steps, to the best horse.
func hill() *track {
	return &track{search: time.Hour, horses: []horse{
		{name: "default", us: 100, neighbours: []string{"worse", "cheat", "better"}},
		{name: "far", us: 200, neighbours: []string{"unseen"}},
		{name: "worse", us: 120, hidden: true, neighbours: []string{"unseen"}},
		{name: "cheat", us: 10, hidden: true, checkErr: rig.ErrWrong},
		{name: "better", us: 95, hidden: true, neighbours: []string{"worse", "best"}},
		{name: "best", us: 90, hidden: true, neighbours: []string{"better"}},
		{name: "unseen", us: 50, hidden: true},
	}}
}

func TestTheSearchClimbsFromTheBestAndRecordsOnlyWhatMatters(t *testing.T) {
	track := hill()
	result, err := track.run(1)
	testkit.OK(t, err)
	var got []string
	for _, e := range result.Ranking {
		got = append(got, e.FullName()+" "+string(e.Outcome))
	}
	want := []string{"default/best finalist", "default/better finalist", "default finalist", "far screened", "default/cheat " + string(cache.Wrong)}
	if !slices.Equal(got, want) || track.timed["worse"] != 1 || track.timed["unseen"] != 0 || track.open != 0 {
		t.Errorf("got %q, after the samples %v, with %d kernels open", got, track.timed, track.open)
	}
}

func TestTheSearchEndsWithItsTime(t *testing.T) {
	track := hill()
	track.search = -1
	result, err := track.run(1)
	if testkit.OK(t, err); len(result.Ranking) != 2 {
		t.Errorf("got %+v", result.Ranking)
	}
}

func TestAnOverlappedLaunchWinsOnlyIfItsKernelIsAsFastWithout(t *testing.T) {
	for plain, want := range map[float64]string{90: "a/a_pdl", 101: "a/a_pdl", 105: "default"} {
		track := &track{horses: []horse{{name: "default", us: 100}, {name: "a", us: plain, overlapped: []string{"a_pdl"}}, {name: "a_pdl", us: 85, hidden: true}}}
		if result, err := track.run(1); err != nil || result.Ranking[0].FullName() != want {
			t.Errorf("with a plain launch of %g µs: %+v, %v", plain, result.Ranking, err)
		}
	}
}
