package main

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/internal/candidates/registry"
	"github.com/gemmtune/gemmtune/internal/store"
	"github.com/gemmtune/gemmtune/internal/testkit"
	"github.com/gemmtune/gemmtune/internal/testkit/shippedtest"
	"github.com/gemmtune/gemmtune/sm"
)

// eachShipped runs a subtest for each embedded database.
func eachShipped(t *testing.T, test func(t *testing.T, db *store.DB, model string)) {
	all, err := store.LoadFS(store.Shipped(""))
	testkit.OK(t, err)
	if len(all) == 0 {
		t.Fatal("nothing is shipped")
	}
	for _, db := range all {
		t.Run(db.Path(), func(t *testing.T) {
			if len(db.Devices()) != 1 {
				t.Fatalf("it has the models %q", db.Devices())
			}
			test(t, db, db.Devices()[0])
		})
	}
}

func TestEveryShippedEntrantIsAKernelOfThePack(t *testing.T) {
	eachShipped(t, func(t *testing.T, db *store.DB, model string) {
		capability, err := sm.Parse(strings.Split(model, "/")[1])
		testkit.OK(t, err)
		offered, err := packKernels(capability)
		testkit.OK(t, err)
		decisions, err := db.All()
		testkit.OK(t, err)
		for _, d := range decisions {
			for _, e := range d.Entrants {
				if inner, wraps := registry.Inner(e); wraps {
					e = inner
				}
				if e.Family != "cublaslt" && !slices.ContainsFunc(offered, func(k kernel) bool { return runsKernel(e, k) }) {
					t.Errorf("%v names %s: run scripts/ship again", d.Shape, e.FullName())
				}
			}
		}
	})
}

// runsKernel reports whether an entrant is the kernel k. Its name may end in run-time choices, such as split-K.
func runsKernel(e cache.Entrant, k kernel) bool {
	choices, found := strings.CutPrefix(e.Name, chosenByShape.ReplaceAllString(k.Name, ""))
	return found && e.Family == k.Family && runTimeChoices.MatchString(choices)
}

// chosenByShape matches the type and layout in the name of an mma kernel, which its candidate's name leaves out.
var chosenByShape = regexp.MustCompile(`^(bf16|f16|e4m3)_[nt][nt]_`)

var runTimeChoices = regexp.MustCompile(`^(_(split\d+|along[mn]|swizzle\d|w\d+|b\d|multicast[ab]|pdl))*$`)

func TestTheShippedDecisionsCoverEveryDeployment(t *testing.T) {
	eachShipped(t, func(t *testing.T, db *store.DB, _ string) {
		path := shippedtest.Relabelled(t, db).Path()
		for _, deployment := range deploymentsToShip(t) {
			var output bytes.Buffer
			args := append([]string{"verify", "--no-borrow", "--db", path}, deployment...)
			status := execute(t.Context(), args, console{nil, &output, &output})
			if status != exitDone || !strings.Contains(output.String(), "covers") {
				t.Errorf("%s: exit status %d:\n%s", deployment, status, &output)
			}
		}
	})
}

// deploymentsToShip returns the arguments on each line of scripts/ship-models.txt.
func deploymentsToShip(t *testing.T) (deployments [][]string) {
	text, err := os.ReadFile("../../scripts/ship-models.txt")
	testkit.OK(t, err)
	for line := range strings.Lines(string(text)) {
		if strings.HasPrefix(line, "--") {
			deployments = append(deployments, strings.Fields(line))
		}
	}
	if len(deployments) == 0 {
		t.Fatal("the file has no deployments")
	}
	return deployments
}

func TestEveryDeploymentToShipIsListedWithoutANote(t *testing.T) {
	for _, args := range deploymentsToShip(t) {
		var notes bytes.Buffer
		if status := execute(t.Context(), append([]string{"shapes"}, args...), console{nil, io.Discard, &notes}); status != exitDone || notes.Len() > 0 {
			t.Errorf("%s: exit status %d:\n%s", args, status, &notes)
		}
	}
}

func TestOnlyAModelsOwnShippedFileIsRead(t *testing.T) {
	eachShipped(t, func(t *testing.T, db *store.DB, model string) {
		own, err := store.LoadFS(store.Shipped(model))
		none, noneErr := store.LoadFS(store.Shipped(model[:len(model)-1]))
		foundOwn := err == nil && len(own) == 1 && own[0].Len() == db.Len()
		if !foundOwn || noneErr != nil || len(none) != 0 {
			t.Errorf("got %v (%v), and for another model %v (%v)", own, err, none, noneErr)
		}
	})
}

func TestShippedDecisionsFillAReportOnlyIfTheFamilyVersionsMatch(t *testing.T) {
	const ownSeconds = 77 // tells the database's own decision apart from the shipped original
	isShipped := func(d cache.Decision) bool { return d.Seconds != ownSeconds }
	eachShipped(t, func(t *testing.T, embedded *store.DB, _ string) {
		all, err := embedded.All()
		testkit.OK(t, err)
		raced := shippedtest.RacedByCuBLASLt(all)
		withoutLibrary := len(all) - len(raced)

		for version, want := range map[string]int{raced[0].Families["cublaslt"]: len(all), "12.0.0": withoutLibrary} {
			own := raced[0].Clone()
			own.Families["cublaslt"] = version
			own.Seconds = ownSeconds
			db, err := store.Open(filepath.Join(t.TempDir(), "own.db"))
			testkit.OK(t, errors.Join(err, db.Put(t.Context(), own)))

			flags := reportFlags{db: db.Path()}
			_, got, err := flags.loadDecisions(true)
			testkit.OK(t, err)
			if shipped := len(filter(got, isShipped)); shipped != want || got[len(got)-1].Seconds != ownSeconds {
				t.Errorf("beside cuBLASLt %s: got %d shipped decisions, want %d and then the database's own", version, shipped, want)
			}
		}
	})
}
