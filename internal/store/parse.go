package store

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/gemmtune/gemmtune/cache"
)

// identity is the fields of a decision from which its record's id is made. They keep their names and types in
// every release, whatever the kind of shape.
type identity struct {
	Device   string            `json:"device"`
	Shape    string            `json:"shape"`
	Variant  string            `json:"variant"`
	Families map[string]string `json:"families"`
}

func identityOf(d cache.Decision) identity {
	return identity{Device: d.Device, Shape: d.Shape.String(), Variant: d.Variant, Families: d.Families}
}

// prefix returns the start of the id, which all the decisions for one [cache.Key] share.
func (i identity) prefix() string { return i.Device + "|" + i.Shape + "|" + i.Variant + "|" }

// id returns the record's id. It ends in a hash of the families' versions, so that one key can have a decision for
// each set of versions.
func (i identity) id() string { return i.prefix() + i.versionsHash() }

func (i identity) versionsHash() string {
	versions := sha256.New()
	for _, name := range slices.Sorted(maps.Keys(i.Families)) {
		fmt.Fprintf(versions, "%s\x00%s\x00", name, i.Families[name])
	}
	return fmt.Sprintf("%x", versions.Sum(nil)[:versionHashBytes])
}

// validate checks that the id can be split into its parts again, and is short enough to be a key in bbolt.
func (i identity) validate() error {
	const maxNameBytes = 1 << 10
	names := i.Device + i.Variant
	switch {
	case i.Device == "":
		return errors.New("its device model is missing")
	case len(names) > maxNameBytes:
		return fmt.Errorf("its device model and variant are too long: together they may have %d bytes", maxNameBytes)
	case strings.Contains(names, "|"):
		return errors.New("its device model or variant has a | in it")
	case i.Shape == "" || len(i.Shape) > maxNameBytes || strings.Contains(i.Shape, "|"):
		return fmt.Errorf("its shape is missing, has over %d bytes, or has a | in it", maxNameBytes)
	}
	return nil
}

// validate checks the rules that a decision for a known shape must meet, both when it is written and when it is read.
func validate(d cache.Decision) error {
	if err := identityOf(d).validate(); err != nil {
		return err
	}
	if !d.Winner().Timed() {
		return errors.New("it has no timed winner")
	}
	for _, e := range d.Entrants {
		negative := e.Samples < 0 || e.Spread < 0 || e.Micros < 0
		tookNoTime := e.Timed() && e.Micros == 0
		if e.Family == "" || negative || tookNoTime {
			return fmt.Errorf("the entrant %.80q has no family, or an impossible time", e.FullName())
		}
	}
	return d.Shape.Validate()
}

// parse decodes and validates a decision's JSON.
//
// If the shape is of a later kind, only the identity is validated, because the other fields may follow rules that
// this release does not know. The decision then has no shape, and is good only for ranking in a merge.
func parse(text []byte) (cache.Decision, identity, error) {
	if len(text) > maxRecordBytes {
		return cache.Decision{}, identity{}, fmt.Errorf("%w: a decision has over %d bytes", cache.ErrTooLarge, maxRecordBytes)
	}

	var d cache.Decision
	var ident identity
	err := json.Unmarshal(text, &d)
	switch {
	case err == nil:
		ident, err = identityOf(d), validate(d)
	case json.Unmarshal(text, &ident) == nil && classify(ident.Shape) == laterShape:
		d, err = parseWithoutShape(text), ident.validate()
	}
	if err != nil {
		return cache.Decision{}, identity{}, corruptf("%v", err)
	}
	return d, ident, nil
}

// parseWithoutShape returns as much of a decision as this release can decode, apart from its shape.
func parseWithoutShape(text []byte) cache.Decision {
	var fields struct {
		cache.Decision
		Shape string `json:"shape"` // hides the decision's own field
	}
	_ = json.Unmarshal(text, &fields) // a field that has changed its type stays zero
	return fields.Decision
}
