package cache

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
)

// A record is a decision as JSON, after a checksum of it and its key. bbolt has none for data.
const checksumBytes = 4

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func checksum(key string, body []byte) uint32 {
	return crc32.Update(crc32.Checksum([]byte(key), castagnoli), castagnoli, body)
}

func encode(d Decision) (key string, record []byte, err error) {
	if d.Device == "" || !d.Winner().Timed() {
		return "", nil, errors.New("a decision needs a device and a timed winner")
	}
	body, err := json.Marshal(d)
	if err != nil {
		return "", nil, err
	}
	key = d.encode()
	return key, append(binary.BigEndian.AppendUint32(nil, checksum(key, body)), body...), nil
}

func verify(key string, record []byte) error {
	if len(record) < checksumBytes || binary.BigEndian.Uint32(record) != checksum(key, record[checksumBytes:]) {
		return fmt.Errorf("%w: the record %q fails its checksum", ErrCorrupt, key)
	}
	return nil
}

// decode reads a verified record.
func decode(key string, record []byte) (Decision, error) {
	var d Decision
	if err := json.Unmarshal(record[checksumBytes:], &d); err != nil {
		return Decision{}, fmt.Errorf("%w: the record %q: %w", ErrCorrupt, key, err)
	}
	if d.encode() != key || !d.Winner().Timed() {
		return Decision{}, fmt.Errorf("%w: the record %q is no decision for that key", ErrCorrupt, key)
	}
	return d, nil
}
