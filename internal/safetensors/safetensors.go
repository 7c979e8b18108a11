// Package safetensors reads the names, types and shapes of a checkpoint's tensors, and never their values.
package safetensors

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode"
)

// MaxHeaderBytes is the format's own limit on the size of a header.
const MaxHeaderBytes = 100_000_000

// lfsPointerStart is how the placeholder of a file starts if Git LFS has not fetched it.
const lfsPointerStart = "version "

// Tensor describes one tensor of a file.
type Tensor struct {
	Type  string `json:"dtype"` // such as BF16, F8_E4M3 or U8
	Shape []int  `json:"shape"`
}

// ReadHeader returns the tensors of a file by their names. It reads nothing past the header, which is its own length
// in eight bytes and then JSON. So it also accepts a file whose values have been cut off.
func ReadHeader(file io.Reader) (map[string]Tensor, error) {
	var prefix [8]byte
	if _, err := io.ReadFull(file, prefix[:]); err != nil {
		return nil, explainEOF(err)
	}
	if string(prefix[:]) == lfsPointerStart {
		return nil, errors.New("the file is only a pointer of Git LFS: run 'git lfs pull'")
	}
	length := binary.LittleEndian.Uint64(prefix[:])
	if length > MaxHeaderBytes {
		return nil, fmt.Errorf("this is not a safetensors file: its header would be over the limit of %d MB", MaxHeaderBytes/1_000_000)
	}

	var entries map[string]json.RawMessage
	if err := json.NewDecoder(io.LimitReader(file, int64(length))).Decode(&entries); err != nil {
		return nil, explainEOF(fmt.Errorf("the header is not a JSON object: %w", err))
	}
	delete(entries, "__metadata__")

	tensors := make(map[string]Tensor, len(entries))
	for name, entry := range entries {
		if strings.ContainsFunc(name, unicode.IsControl) {
			return nil, fmt.Errorf("tensor %.100q has a control character in its name", name)
		}
		var t Tensor
		if err := json.Unmarshal(entry, &t); err != nil || t.Type == "" || t.Shape == nil {
			return nil, fmt.Errorf("tensor %.100q needs a dtype, and a shape that is a list of whole numbers", name)
		}
		tensors[name] = t
	}
	return tensors, nil
}

func explainEOF(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return errors.New("the header is cut short")
	}
	return err
}
