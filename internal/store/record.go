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

// record is a decision as a database keeps it. It is decoded only when it is needed, and copied as it is,
// so that what a later release adds to it survives this one's tools.
type record struct {
	id string
	// data is a checksum of the id and the rest, since bbolt has none, and then the JSON, deflated.
	data []byte
}

const checksumBytes = 4

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func checksum(id string, body []byte) uint32 {
	return crc32.Update(crc32.Checksum([]byte(id), castagnoli), castagnoli, body)
}

// prefixOf starts the id of each of a key's decisions.
func prefixOf(k cache.Key) string { return k.Device + "|" + k.Shape.String() + "|" + k.Variant + "|" }

// idOf tells apart the decisions that different versions of the families made for one key.
func idOf(d cache.Decision) string {
	versions := sha256.New()
	for _, name := range slices.Sorted(maps.Keys(d.Families)) {
		fmt.Fprintf(versions, "%s\x00%s\x00", name, d.Families[name])
	}
	return fmt.Sprintf("%s%x", prefixOf(d.Key), versions.Sum(nil)[:8])
}

func validate(d cache.Decision) error {
	const maxName = 1 << 10
	switch {
	case d.Device == "" || len(d.Device+d.Variant) > maxName || strings.Contains(d.Device+d.Variant, "|"):
		return errors.New("its device is missing, or that or its variant is too long or has a |")
	case !d.Winner().Timed():
		return errors.New("it has no timed winner")
	}
	for _, e := range d.Entrants {
		if e.Family == "" || e.Samples < 0 || e.Spread < 0 || e.Micros < 0 || e.Timed() && e.Micros == 0 {
			return fmt.Errorf("the entrant %.80q has no family, or an impossible time", e.FullName())
		}
	}
	return d.Shape.Validate()
}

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

// A deflater takes a megabyte to make.
var deflaters = sync.Pool{New: func() any { w, _ := flate.NewWriter(nil, flate.DefaultCompression); return w }}

// pack returns the record of a decision's JSON.
func pack(text []byte) (record, error) {
	d, err := parse(text)
	if err != nil {
		return record{}, err
	}
	data, deflater := bytes.NewBuffer(make([]byte, checksumBytes)), deflaters.Get().(*flate.Writer)
	defer deflaters.Put(deflater)
	deflater.Reset(data)
	_, err = deflater.Write(text)
	err = errors.Join(err, deflater.Close())
	r := record{idOf(d), bytes.Clone(data.Bytes())}
	binary.BigEndian.PutUint32(r.data, checksum(r.id, r.data[checksumBytes:]))
	return r, err
}

func parse(text []byte) (d cache.Decision, err error) {
	if len(text) > maxRecordBytes {
		return d, fmt.Errorf("%w: a decision has over %d bytes", cache.ErrTooLarge, maxRecordBytes)
	}
	if err = json.Unmarshal(text, &d); err == nil {
		err = validate(d)
	}
	if err != nil {
		return cache.Decision{}, corrupt("%v", err)
	}
	return d, nil
}

func (r record) verify() error {
	if strings.Count(r.id, "|") != 3 || len(r.data) < checksumBytes || binary.BigEndian.Uint32(r.data) != checksum(r.id, r.data[checksumBytes:]) {
		return corrupt("the record %.200q fails its checksum", r.id)
	}
	return nil
}

// decode returns a verified record's decision, and its JSON.
func (r record) decode() (d cache.Decision, text []byte, err error) {
	if text, err = io.ReadAll(io.LimitReader(flate.NewReader(bytes.NewReader(r.data[checksumBytes:])), maxRecordBytes+1)); err != nil {
		err = corrupt("%v", err)
	} else if d, err = parse(text); err == nil && idOf(d) != r.id {
		err = corrupt("it holds the decision for %q", idOf(d))
	}
	if err != nil {
		return cache.Decision{}, nil, fmt.Errorf("the record %.200q: %w", r.id, err)
	}
	return d, text, nil
}
