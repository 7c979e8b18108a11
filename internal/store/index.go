package store

import (
	"bytes"
	"encoding/json"
	"io/fs"
	"path"
	"slices"
)

// IndexFS is like [LoadFS], but reads only the key of each decision in a JSON Lines file. The rest of a line is checked
// when its decision is asked for. That suits large files that are known to be sound, such as the embedded ones.
//
// The results serve only to look decisions up: they cannot be merged or written.
func IndexFS(files fs.FS) ([]*DB, error) {
	return loadEach(files, func(name string) (*DB, error) {
		t, err := indexFromFS(files, name)
		return newDB(name, t), withPath(name, err)
	})
}

func indexFromFS(files fs.FS, name string) (*table, error) {
	if path.Ext(name) != ".jsonl" {
		return readFromFS(files, name)
	}
	file, err := files.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return scanLines(file, indexer{}.recordOf)
}

// indexer makes the records of one file's lines. It maps the JSON of a decision's families to their hash, because
// nearly all of a file's decisions have the same families.
type indexer map[string]string

// recordOf returns the record of a line. It decodes only the fields before the entrants, and the families.
// A line that is laid out in another way, or is invalid, is parsed in full.
func (hashes indexer) recordOf(line []byte, head header) (record, error) {
	key, rest, _ := bytes.Cut(line, []byte(`,"entrants":`))
	_, rest, _ = bytes.Cut(rest, []byte(`"families":`))
	families := rest[:bytes.IndexByte(rest, '}')+1]

	var ident identity
	if json.Unmarshal(slices.Concat(key, []byte("}")), &ident) != nil || ident.validate() != nil {
		return parseRecordLine(line, head)
	}
	hash, known := hashes[string(families)]
	if !known {
		if json.Unmarshal(families, &ident.Families) != nil {
			return parseRecordLine(line, head)
		}
		hash = ident.versionsHash()
		hashes[string(families)] = hash
	}
	return record{id: ident.prefix() + hash, line: bytes.Clone(line), class: classify(ident.Shape)}, nil
}
