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

// Shipped returns the databases that are embedded in this module, to be read with [IndexFS] or [LoadFS].
//
// Each database holds the decisions for one device model. Unless model is empty, the result lists only that model's.
func Shipped(model string) fs.FS { return shippedFS{FS: shipped, model: model} }

// shippedFS is the embedded file system, with other models' files left out of its directory listings.
type shippedFS struct {
	embed.FS
	model string
}

func (s shippedFS) ReadDir(name string) ([]fs.DirEntry, error) {
	entries, err := s.FS.ReadDir(name)
	if s.model == "" {
		return entries, err
	}

	quotedModel, _ := json.Marshal(s.model) // marshaling a string cannot fail
	isForOtherModel := func(entry fs.DirEntry) bool {
		return !entry.IsDir() && !bytes.Contains(s.firstBytes(name+"/"+entry.Name()), quotedModel)
	}
	return slices.DeleteFunc(entries, isForOtherModel), err
}

// firstBytes returns the start of a file: its header, and enough of its first decision to include the model.
func (s shippedFS) firstBytes(name string) []byte {
	const enough = 512
	text := make([]byte, enough)
	if file, err := s.Open(name); err == nil {
		_, _ = file.Read(text) // reading an embedded file cannot fail
		_ = file.Close()
	}
	return text
}
