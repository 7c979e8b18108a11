package store

import (
	"bytes"
	"embed"
	"encoding/json"
	"io/fs"
	"slices"
)

//go:embed shipped/*.jsonl
var shipped embed.FS

// Shipped returns the databases that are embedded in this module, for [LoadFS]. Each is for one model.
// Reading one takes tens of milliseconds, so with a model, it returns only that one's.
func Shipped(model string) fs.FS { return shippedFor{shipped, model} }

type shippedFor struct {
	embed.FS
	model string
}

func (s shippedFor) ReadDir(name string) ([]fs.DirEntry, error) {
	entries, err := s.FS.ReadDir(name)
	quoted, _ := json.Marshal(s.model) // a string always can be
	return slices.DeleteFunc(entries, func(entry fs.DirEntry) bool {
		return s.model != "" && !entry.IsDir() && !bytes.Contains(s.start(name+"/"+entry.Name()), quoted)
	}), err
}

// start returns a file's header, and enough of its first decision to show the model.
func (s shippedFor) start(name string) []byte {
	text := make([]byte, 512)
	if file, err := s.Open(name); err == nil {
		_, _ = file.Read(text) // an embedded file cannot fail
		_ = file.Close()
	}
	return text
}
