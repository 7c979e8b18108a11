package store

import (
	"bytes"
	"compress/flate"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/gemmtune/gemmtune/cache"
)

// record is the stored form of a decision. A record is decoded only when its decision is needed, and is otherwise
// copied byte for byte, so that fields which a later release adds survive this release's tools.
type record struct {
	// id has the form "device|shape|variant|hash", where the hash covers the families' versions.
	id string
	// data is a checksum followed by the decision's JSON, compressed with DEFLATE. The checksum covers the id and
	// the compressed JSON, because bbolt does not checksum its keys or values.
	data []byte
}

const (
	checksumBytes    = 4 // at the start of record.data
	idSeparators     = 3 // the number of | characters in record.id
	versionHashBytes = 8 // the length of the hash in record.id, before hex encoding
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// checksum returns the CRC-32C of id followed by body.
func checksum(id string, body []byte) uint32 {
	return crc32.Update(crc32.Checksum([]byte(id), castagnoli), castagnoli, body)
}

// prefixOf returns the prefix that the ids of all the decisions for k share.
func prefixOf(k cache.Key) string { return k.Device + "|" + k.Shape.String() + "|" + k.Variant + "|" }

// idOf returns the id of d's record. The id ends in a hash of the families' versions, so that one key can have a
// decision for each set of versions.
func idOf(d cache.Decision) string {
	versions := sha256.New()
	for _, name := range slices.Sorted(maps.Keys(d.Families)) {
		fmt.Fprintf(versions, "%s\x00%s\x00", name, d.Families[name])
	}
	return fmt.Sprintf("%s%x", prefixOf(d.Key), versions.Sum(nil)[:versionHashBytes])
}

// validate checks the rules that every stored decision must meet, both when it is written and when it is read.
func validate(d cache.Decision) error {
	const maxNameBytes = 1 << 10
	names := d.Device + d.Variant
	switch {
	case d.Device == "":
		return errors.New("its device model is missing")
	case len(names) > maxNameBytes:
		return fmt.Errorf("its device model and variant are too long: together they may have %d bytes", maxNameBytes)
	case strings.Contains(names, "|"):
		return errors.New("its device model or variant has a | in it")
	case !d.Winner().Timed():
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

// encode validates d and returns its record.
func encode(d cache.Decision) (record, error) {
	if err := validate(d); err != nil {
		return record{}, fmt.Errorf("the decision cannot be stored: %w", err)
	}
	text, err := json.Marshal(d)
	if err != nil {
		return record{}, err
	}
	return pack(text)
}

// deflaters holds *flate.Writer values for reuse, because creating a writer allocates about a megabyte.
var deflaters = sync.Pool{New: func() any {
	w, _ := flate.NewWriter(nil, flate.DefaultCompression) // fails only for an invalid level
	return w
}}

// pack validates a decision's JSON, and returns a record that holds exactly that text.
func pack(text []byte) (record, error) {
	d, err := parse(text)
	if err != nil {
		return record{}, err
	}

	data := bytes.NewBuffer(make([]byte, checksumBytes))
	deflater := deflaters.Get().(*flate.Writer)
	defer deflaters.Put(deflater)
	deflater.Reset(data)
	_, err = deflater.Write(text)
	err = errors.Join(err, deflater.Close())

	r := record{id: idOf(d), data: bytes.Clone(data.Bytes())}
	binary.BigEndian.PutUint32(r.data, checksum(r.id, r.compressed()))
	return r, err
}

// parse decodes and validates a decision's JSON.
func parse(text []byte) (cache.Decision, error) {
	if len(text) > maxRecordBytes {
		return cache.Decision{}, fmt.Errorf("%w: a decision has over %d bytes", cache.ErrTooLarge, maxRecordBytes)
	}
	var d cache.Decision
	if err := json.Unmarshal(text, &d); err != nil {
		return cache.Decision{}, corruptf("%v", err)
	}
	if err := validate(d); err != nil {
		return cache.Decision{}, corruptf("%v", err)
	}
	return d, nil
}

// compressed returns the record's compressed JSON.
func (r record) compressed() []byte { return r.data[checksumBytes:] }

// verify checks the form of the record's id and its checksum, without decompressing the record.
func (r record) verify() error {
	wellFormed := strings.Count(r.id, "|") == idSeparators && len(r.data) >= checksumBytes
	if !wellFormed || binary.BigEndian.Uint32(r.data) != checksum(r.id, r.compressed()) {
		return corruptf("the record %.200q fails its checksum", r.id)
	}
	return nil
}

// decode returns the record's decision and the JSON that it was parsed from. The record must have passed verify.
func (r record) decode() (d cache.Decision, text []byte, err error) {
	fail := func(err error) (cache.Decision, []byte, error) {
		return cache.Decision{}, nil, fmt.Errorf("the record %.200q: %w", r.id, err)
	}

	// Read one byte past the limit, so that parse can tell that the text is too long.
	inflater := flate.NewReader(bytes.NewReader(r.compressed()))
	text, err = io.ReadAll(io.LimitReader(inflater, maxRecordBytes+1))
	if err != nil {
		return fail(corruptf("%v", err))
	}

	d, err = parse(text)
	if err != nil {
		return fail(err)
	}
	if id := idOf(d); id != r.id {
		return fail(corruptf("it holds the decision for %q", id))
	}
	return d, text, nil
}
