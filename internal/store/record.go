package store

import (
	"bytes"
	"compress/flate"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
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
	// line takes the place of data in a record from [IndexFS]. It is the decision's line, not yet checked.
	line []byte
	// class is not stored. It follows from the shape in the id.
	class shapeClass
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
	_, ident, err := parse(text)
	if err != nil {
		return record{}, err
	}

	data := bytes.NewBuffer(make([]byte, checksumBytes))
	deflater := deflaters.Get().(*flate.Writer)
	defer deflaters.Put(deflater)
	deflater.Reset(data)
	_, err = deflater.Write(text)
	err = errors.Join(err, deflater.Close())

	r := record{id: ident.id(), data: bytes.Clone(data.Bytes()), class: classify(ident.Shape)}
	binary.BigEndian.PutUint32(r.data, checksum(r.id, r.compressed()))
	return r, err
}

// compressed returns the record's compressed JSON.
func (r record) compressed() []byte { return r.data[checksumBytes:] }

// splitID returns the parts of the record's id that come before the hash. The record must have passed verify.
func (r record) splitID() (model, shapeKey, variant string) {
	parts := strings.Split(r.id, "|")
	return parts[0], parts[1], parts[2]
}

// verify checks the form of the record's id and its checksum, without decompressing the record.
func (r record) verify() error {
	wellFormed := strings.Count(r.id, "|") == idSeparators && len(r.data) >= checksumBytes
	if !wellFormed || binary.BigEndian.Uint32(r.data) != checksum(r.id, r.compressed()) {
		return corruptf("the record %.200q fails its checksum", r.id)
	}
	return nil
}

// text returns the record's JSON.
func (r record) text() ([]byte, error) {
	if r.line != nil {
		return withoutChecksumField(r.line)
	}
	// Read one byte past the limit, so that parse can tell that the text is too long.
	inflater := flate.NewReader(bytes.NewReader(r.compressed()))
	text, err := io.ReadAll(io.LimitReader(inflater, maxRecordBytes+1))
	if err != nil {
		return nil, corruptf("%v", err)
	}
	return text, nil
}

// decode returns the record's decision and the JSON that it was parsed from. The record must have passed verify.
// If its class is laterShape, the decision is incomplete and must not leave this package: see [parse].
func (r record) decode() (d cache.Decision, text []byte, err error) {
	named := func(err error) error { return fmt.Errorf("the record %.200q: %w", r.id, err) }

	if text, err = r.text(); err != nil {
		return cache.Decision{}, nil, named(err)
	}

	d, ident, err := parse(text)
	if err != nil {
		return cache.Decision{}, nil, named(err)
	}
	if id := ident.id(); id != r.id {
		return cache.Decision{}, nil, named(corruptf("it holds the decision for %q", id))
	}
	// Only a file of format 1 gives another class to a record whose shape cannot be parsed.
	if shapeParsed := d.Shape.Type != 0; !shapeParsed && r.class != laterShape {
		return cache.Decision{}, nil, named(errShapeNeedsFormat2)
	}
	return d, text, nil
}
