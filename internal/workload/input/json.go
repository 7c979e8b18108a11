package input

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/gemmtune/gemmtune/internal/workload/model"
)

// value is some valid JSON, and where it starts in its file.
type value struct {
	key    string // if it is a member of an object
	text   json.RawMessage
	offset int
}

// document is a whole file of JSON.
type document []byte

func (d document) errorAt(offset int, err error) error {
	before := string(d[:min(offset, len(d))])
	return atLine(1+strings.Count(before, "\n")+strings.Count(before, "\r")-strings.Count(before, "\r\n"), err)
}

func (r *reader) json(d document) error {
	if len(d) > maxHead {
		return fmt.Errorf("it is over the limit of %d MiB for JSON", maxHead>>20)
	}
	blankComments(d)
	r.kind = List
	for values, first := json.NewDecoder(bytes.NewReader(d)), true; ; first = false {
		v, err := next(values, 0)
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			return d.errorAt(d.fault(int(values.InputOffset())), fmt.Errorf("it is not valid JSON: %w", syntax))
		} else if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return d.errorAt(len(bytes.TrimSpace(d)), errors.New("the JSON is cut short"))
		}
		if first && isConfig(v) {
			return r.config(d)
		}
		if err := r.list(d, v); err != nil {
			return err
		}
	}
}

// fault returns the offset of the first error in the value that starts at an offset.
func (d document) fault(start int) int {
	if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(d[start:], new(json.RawMessage))); ok {
		return start + max(int(syntax.Offset)-1, 0)
	}
	return start
}

// blankComments puts spaces in the place of comment lines, so that all else keeps its offset.
func blankComments(text []byte) {
	for line := range lines(text) {
		if silent(string(line)) {
			copy(line, bytes.Repeat([]byte(" "), len(line)))
		}
	}
}

func next(values *json.Decoder, base int) (v value, err error) {
	err = values.Decode(&v.text)
	v.offset = base + int(values.InputOffset()) - len(v.text)
	return v, err
}

// parts returns the elements of an array, or the members of an object in order and with any repeats.
func (v value) parts() (parts []value) {
	values := json.NewDecoder(bytes.NewReader(v.text))
	// The text is valid, so nothing here fails.
	for open, _ := values.Token(); values.More(); {
		var key json.Token
		if open == json.Delim('{') {
			key, _ = values.Token()
		}
		part, _ := next(values, v.offset)
		part.key, _ = key.(string)
		parts = append(parts, part)
	}
	return parts
}

func (v value) isObject() bool { return v.text[0] == '{' }
func (v value) isArray() bool  { return v.text[0] == '[' }

func isConfig(v value) bool {
	return v.isObject() && slices.ContainsFunc(v.parts(), func(member value) bool {
		return slices.Contains([]string{"model_type", "architectures", "text_config", "hidden_size"}, member.key)
	})
}

func (r *reader) config(d document) error {
	var config model.Config
	if err := json.Unmarshal(d, &config); err != nil {
		return d.errorAt(d.fault(0), errors.New("more follows the model's configuration: give each in a file of its own"))
	}
	items, notes, err := config.Items(r.Use)
	if err != nil {
		return err
	}
	r.kind, r.notes = Model, notes
	return r.set.Add(items...)
}

// list adds a shape, an array of shapes, or an object whose only member is such an array.
func (r *reader) list(d document, v value) error {
	rows := []value{v}
	if v.isArray() {
		rows = v.parts()
	} else if v.isObject() {
		if members := v.parts(); len(members) == 1 && members[0].isArray() {
			rows = members[0].parts()
		}
	}
	for _, row := range rows {
		if err := r.addObject(row); err != nil {
			return d.errorAt(row.offset, err)
		}
	}
	return nil
}

func (r *reader) addObject(v value) error {
	if !v.isObject() {
		return fmt.Errorf(`%.40q is no shape, which is an object such as {"m": 1, "n": 2, "k": 3}`, v.text)
	}
	var names, cells []string
	for _, member := range v.parts() {
		if member.isObject() || member.isArray() {
			return fmt.Errorf("%.40q holds more than one value, so this is no shape and no model's configuration", member.key)
		}
		var cell string // which null leaves empty
		if json.Unmarshal(member.text, &cell) != nil {
			cell = string(member.text)
		}
		names, cells = append(names, member.key), append(cells, cell)
	}
	h, err := readHeader(names)
	if err != nil {
		return err
	}
	return r.addRow(h, cells)
}
