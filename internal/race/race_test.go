package race

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/internal/rig"
	"github.com/gemmtune/gemmtune/internal/testkit"
)

var rules = Rules{Finalists: 3, Rounds: 15, Final: time.Second, Sample: 500 * time.Microsecond, NoiseLimit: 0.25}

// horse is a simulated kernel.
type horse struct {
	name     string
	us       float64
	atLeast  time.Duration
	checkErr error
	// A hidden horse is no entrant, but may be among another's neighbours.
	hidden                 bool
	neighbours, overlapped []string
	// timing, if not nil, replaces its nth sample.
	timing func(n int) (us float64, err error)
}

// track simulates a device, whose kernels carry their horse's index as their workspace.
type track struct {
	horses []horse
	noise  float64 // relative
	drift  float64 // the slowdown with each sample taken
	busy   func(look int) bool
	random *rand.Rand
	search time.Duration
	stepAt int // the sample, if any, from which the clock is a tenth slower

	timed map[string]int
	taken int
	looks int
	open  int
}

func (t *track) Check(_ context.Context, k candidates.Kernel) error {
	return t.horses[k.Workspace].checkErr
}

func (t *track) Time(_ context.Context, k candidates.Kernel, _ int) (_ time.Duration, err error) {
	h := t.horses[k.Workspace]
	t.timed[h.name]++
	t.taken++
	if h.timing != nil {
		h.us, err = h.timing(t.timed[h.name])
	}
	if t.stepAt > 0 && t.taken >= t.stepAt {
		h.us *= 1.1
	}
	return time.Duration(1000 * h.us * (1 + t.noise*t.random.NormFloat64() + t.drift*float64(t.taken))), err
}

func (t *track) Quiet() error {
	if t.looks++; t.busy != nil && t.busy(t.looks) {
		return rig.ErrBusy
	}
	return nil
}

// run races the horses. The default is the one of that name.
func (t *track) run(seed uint64) (Result, error) {
	t.random, t.timed, t.taken = rand.New(rand.NewPCG(seed, 0)), map[string]int{}, 0
	var entrants []Entrant
	for _, h := range t.horses {
		if !h.hidden {
			entrants = append(entrants, t.entrant(cache.Entrant{Family: h.name, Default: h.name == "default"}))
		}
	}
	rules := rules
	rules.Breadth, rules.Search = 8, t.search
	return Run(context.Background(), t, rules, entrants, Supervision{})
}

func (t *track) entrant(e cache.Entrant) Entrant {
	i := slices.IndexFunc(t.horses, func(h horse) bool { return h.name == e.Name || e.Name == "" && h.name == e.Family })
	named := func(names []string) (all []candidates.Candidate) {
		for _, name := range names {
			all = append(all, candidates.Candidate{Name: name})
		}
		return all
	}
	neighbours := func(int) []candidates.Candidate { return named(t.horses[i].neighbours) }
	return Entrant{
		Entrant: e,
		AtLeast: t.horses[i].atLeast,
		Build: func() (candidates.Kernel, error) {
			t.open++
			return candidates.Kernel{Workspace: i, Neighbours: neighbours, Overlapped: named(t.horses[i].overlapped), Close: func() error { t.open--; return nil }}, nil
		},
		Sibling: func(c candidates.Candidate) Entrant { return t.entrant(cache.Entrant{Family: e.Family, Name: c.Name}) },
	}
}

func outcomes(r Result) []string {
	var all []string
	for _, e := range r.Ranking {
		all = append(all, fmt.Sprintf("%s %s", e.Family, e.Outcome))
	}
	return all
}

func TestEachEntrantGetsOnlyAsFarAsItDeserves(t *testing.T) {
	tr := &track{horses: []horse{
		{name: "default", us: 200},
		{name: "fast", us: 100},
		{name: "near", us: 110},
		{name: "slow", us: 150},
		{name: "crawling", us: 5000},
		{name: "hopeless", us: 1, atLeast: time.Millisecond},
		{name: "wrong", us: 1, checkErr: rig.ErrWrong},
		{name: "broken", us: 1, checkErr: rig.ErrLaunch},
	}}
	result, err := tr.run(1)
	testkit.OK(t, err)
	want := []string{
		"fast finalist", "near finalist", "default finalist", "slow screened", "crawling screened",
		"hopeless hopeless", "wrong wrong", "broken failed",
	}
	if diff := cmp.Diff(want, outcomes(result)); diff != "" {
		t.Error(diff)
	}
	if diff := cmp.Diff(map[string]int{"default": 19, "fast": 19, "near": 19, "slow": 3, "crawling": 2}, tr.timed); diff != "" {
		t.Error(diff)
	}
	if tr.open != 0 {
		t.Errorf("%d kernels are still open", tr.open)
	}
}

// wins counts the races, of 200 in random orders, that each horse wins.
func wins(t *testing.T, tr *track) map[string]int {
	won := map[string]int{}
	for seed := range uint64(200) {
		rand.New(rand.NewPCG(seed, 1)).Shuffle(len(tr.horses), func(i, j int) { tr.horses[i], tr.horses[j] = tr.horses[j], tr.horses[i] })
		result, err := tr.run(seed)
		testkit.OK(t, errors.Join(err, result.Noise))
		won[result.Ranking[0].Family]++
	}
	return won
}

func TestTheDefaultLosesOnlyByMoreThanTheNoise(t *testing.T) {
	if won := wins(t, &track{horses: []horse{{name: "default", us: 100}, {name: "a", us: 99.5}}}); won["default"] != 200 {
		t.Errorf("with a lead of half a percent: %v", won)
	}
	if won := wins(t, &track{noise: 0.05, horses: []horse{{name: "default", us: 100}, {name: "a", us: 100}}}); won["a"] > 15 {
		t.Errorf("between equals: %v", won)
	}
	if won := wins(t, &track{noise: 0.01, horses: []horse{{name: "default", us: 100}, {name: "a", us: 96}}}); won["a"] != 200 {
		t.Errorf("with a clear lead: %v", won)
	}
}

func TestTiesBreakByNameInAnyOrder(t *testing.T) {
	tr := &track{noise: 0.001, horses: []horse{{name: "default", us: 100}, {name: "c", us: 80}, {name: "b", us: 80.3}, {name: "a", us: 90}}}
	if won := wins(t, tr); won["b"] != 200 {
		t.Errorf("got %v", won)
	}
}

func TestADriftingClockFavoursNobody(t *testing.T) {
	tr := &track{drift: 0.002, horses: []horse{{name: "default", us: 100}, {name: "a", us: 100}, {name: "z", us: 94}}}
	if won := wins(t, tr); won["z"] != 200 {
		t.Errorf("got %v", won)
	}
}

func TestAStepInTheClockHidesNoLead(t *testing.T) {
	for step := 13; step < 58; step++ { // the samples of the final
		tr := &track{stepAt: step, noise: 0.002, horses: []horse{{name: "default", us: 100}, {name: "a", us: 100}, {name: "z", us: 97}}}
		result, err := tr.run(uint64(step))
		testkit.OK(t, errors.Join(err, result.Noise))
		if winner, second := result.Ranking[0], result.Ranking[1]; winner.Family != "z" || math.Abs(winner.Micros/second.Micros-0.97) > 0.01 {
			t.Errorf("with a step at sample %d: %+v", step, result.Ranking)
		}
	}
}

func TestOnlyTheFirstOfAFamilyRaceInASmallField(t *testing.T) {
	tr := &track{horses: []horse{{name: "a", us: 100}, {name: "b", checkErr: rig.ErrWrong}, {name: "c", us: 90}, {name: "d", us: 1}, {name: "other", us: 95}}}
	tr.random, tr.timed = rand.New(rand.NewPCG(1, 0)), map[string]int{}
	var entrants []Entrant
	for _, e := range []cache.Entrant{{Family: "f", Name: "a"}, {Family: "f", Name: "b"}, {Family: "f", Name: "c"}, {Family: "f", Name: "d"}, {Family: "other"}} {
		entrants = append(entrants, tr.entrant(e))
	}
	small := rules
	small.Field = 2
	result, err := Run(t.Context(), tr, small, entrants, Supervision{})
	if want := []string{"f finalist", "other finalist", "f finalist", "f wrong", "f unreached"}; err != nil || !slices.Equal(outcomes(result), want) {
		t.Errorf("got %v, %v", outcomes(result), err)
	}
}

func TestOneInterruptionCostsNobodyTheRace(t *testing.T) {
	for hit := 1; hit < 19; hit++ {
		tr := &track{horses: []horse{{name: "default", us: 100}, {name: "a", timing: func(n int) (float64, error) {
			return map[bool]float64{true: 9000, false: 90}[n == hit], nil
		}}}}
		if result, err := tr.run(1); err != nil || result.Ranking[0].Family != "a" {
			t.Errorf("with sample %d interrupted: %v, %v", hit, outcomes(result), err)
		}
	}
}

func TestNoiseIsReportedUnlessItPasses(t *testing.T) {
	for until, noisy := range map[int]bool{19: false, 99: true} {
		tr := &track{horses: []horse{{name: "default", timing: func(n int) (float64, error) {
			return map[bool]float64{true: 300, false: 100}[n%2 == 0 && n < until], nil
		}}}}
		if result, err := tr.run(1); err != nil || (result.Noise != nil) != noisy {
			t.Errorf("with noise until sample %d: %v, %v", until, result.Noise, err)
		}
	}
}

func TestOtherWorkIsReportedUnlessItWasWaitedOut(t *testing.T) {
	for name, test := range map[string]struct {
		from, to int // the looks that find it
		noisy    bool
	}{
		"the caller's own queue": {1, 5, false},
		"during the screening":   {1, quietLooks, true},
		"during the first final": {2, 2, false},
		"from the final onwards": {2, 99, true},
	} {
		tr := &track{horses: []horse{{name: "default", us: 100}}, busy: func(n int) bool { return test.from <= n && n <= test.to }}
		if result, err := tr.run(1); err != nil || errors.Is(result.Noise, rig.ErrBusy) != test.noisy {
			t.Errorf("%s: %v, %v", name, result.Noise, err)
		}
	}
}

func TestAFinalistThatFailsGivesUpItsPlace(t *testing.T) {
	tr := &track{horses: []horse{{name: "default", us: 100}, {name: "b", us: 80}, {name: "a", timing: func(n int) (float64, error) {
		return 50, map[bool]error{true: rig.ErrLaunch}[n == 10]
	}}}}
	if result, err := tr.run(1); err != nil || !slices.Equal(outcomes(result), []string{"b finalist", "default finalist", "a failed"}) {
		t.Errorf("got %v, %v", outcomes(result), err)
	}
}

func TestARaceCutShortRanksWhatItMeasured(t *testing.T) {
	tr := &track{horses: []horse{{name: "default", us: 100}, {name: "a", us: 50}, {name: "b", checkErr: context.Canceled}, {name: "c", us: 1}}}
	result, err := tr.run(1)
	testkit.Is(t, err, context.Canceled)
	if want := []string{"a screened", "default screened", "b unreached", "c unreached"}; !slices.Equal(outcomes(result), want) || tr.open != 0 {
		t.Errorf("got %v, with %d kernels open", outcomes(result), tr.open)
	}
}

func TestAnEntrantThatLacksMemoryStopsNobodyButIsReported(t *testing.T) {
	tr := &track{horses: []horse{{name: "default", us: 100}, {name: "greedy", checkErr: device.ErrOutOfMemory}, {name: "a", us: 50}}}
	result, err := tr.run(1)
	testkit.Is(t, result.Shortage, device.ErrOutOfMemory, "greedy")
	if want := []string{"a finalist", "default finalist", "greedy failed"}; err != nil || !slices.Equal(outcomes(result), want) {
		t.Errorf("got %v, %v", outcomes(result), err)
	}
}
