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
	return scanLines(file, indexLine)
}

// indexLine returns the record of a line, without decoding its entrants, which are most of it.
func indexLine(line []byte, head header) (record, error) {
	entrants := bytes.Index(line, []byte(`,"entrants":`))
	afterEntrants := bytes.LastIndex(line, []byte(`,"families":`))
	if entrants < 0 || afterEntrants < entrants {
		return parseRecordLine(line, head) // another program has ordered the fields
	}

	var ident identity
	if err := json.Unmarshal(slices.Concat(line[:entrants], line[afterEntrants:]), &ident); err != nil || ident.validate() != nil {
		return parseRecordLine(line, head) // which says what is wrong
	}
	return record{id: ident.id(), line: bytes.Clone(line), class: classify(ident.Shape)}, nil
}
