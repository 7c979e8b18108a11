package main

import (
	"strings"
	"testing"

	"github.com/gemmtune/gemmtune/internal/store"
	"github.com/gemmtune/gemmtune/internal/testkit"
	"github.com/gemmtune/gemmtune/internal/testkit/shippedtest"
)

func TestOnlyAWholeVersionOfCuBLASLtIsRead(t *testing.T) {
	for text, want := range map[string]string{
		"13.1.0": "13.1.0", "13.1.0.3": "13.1.0", "v12.09.10": "12.9.10", "13.0.0": "13.0.0",
		"banana": "", "13": "", "13.1": "", "13.1.x": "", "13.1.0.3.1": "", "-13.1.0": "", "13.1.0,12.9.2": "",
	} {
		if got, err := parseFamilyVersion("cublaslt", text); got != want || (err != nil) != (want == "") {
			t.Errorf("%q gave %q and %v, want %q", text, got, err, want)
		}
	}
	if got, err := parseFamilyVersion("mine", "banana"); got != "banana" || err != nil {
		t.Errorf("another family's version gave %q and %v", got, err)
	}
}

func TestVerifyChecksEveryVersionOfCuBLASLtThatIsGiven(t *testing.T) {
	eachShipped(t, func(t *testing.T, db *store.DB, _ string) {
		db = shippedtest.Relabelled(t, db)
		all, err := db.All()
		testkit.OK(t, err)
		raced := all[0].Families["cublaslt"]
		verify := func(status int, versions ...string) string {
			args := []string{"verify", "--json", "--db", db.Path(), "--shape", all[0].Shape.String()}
			for _, version := range versions {
				args = append(args, "--cublaslt-version", version)
			}
			return outputOfTune(t, status, "", args...)
		}

		verify(exitDone, raced+".3", "off")
		for _, output := range []string{
			verify(exitFailed, "12.0.0", raced),
			verify(exitFailed, raced, "12.0.0", "12.0.0.1"),
		} {
			if strings.Count(output, "\n") != 1 || !strings.Contains(output, `"cublaslt":"12.0.0"`) {
				t.Errorf("got %s, want one gap under 12.0.0", output)
			}
		}
	})
}
