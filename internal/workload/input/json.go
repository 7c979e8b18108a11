package input

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/gemmtune/gemmtune/internal/workload/model"
)

// jsonFile is the whole text of a JSON or JSON Lines input.
type jsonFile []byte

// jsonValue is the text of a valid JSON value. It keeps its position, so that an error can name its line.
type jsonValue struct {
	key    string // the value's key, if it is a member of an object
	text   json.RawMessage
	offset int // where the text starts in the file
}

// readJSON reads either one model's configuration, or any number of top-level values that hold shapes.
func (r *reader) readJSON(file jsonFile) error {
	if err := file.prepare(); err != nil {
		return err
	}
	r.kind = List

	decoder := json.NewDecoder(bytes.NewReader(file))
	for isFirst := true; ; isFirst = false {
		value, err := nextValue(decoder, 0)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return file.explainDecodeError(int(decoder.InputOffset()), err)
		}

		if isFirst && value.isModelConfig() {
			return r.readModelConfig(file)
		}
		for _, row := range value.rows() {
			if err := r.addObject(row); err != nil {
				return file.errorAt(row.offset, err)
			}
		}
	}
}

// readModelConfig reads a file whose first value is a model's configuration, and adds the model's GEMMs.
func (r *reader) readModelConfig(file jsonFile) error {
	config, err := file.modelConfig()
	if err != nil {
		return err
	}
	items, notes, err := config.Items(r.Model)
	if err != nil {
		return err
	}
	r.kind = Model
	r.notes = notes
	return r.set.Add(items...)
}

// modelConfig decodes a file that holds one object.
func (f jsonFile) modelConfig() (config model.Config, err error) {
	first, err := nextValue(json.NewDecoder(bytes.NewReader(f)), 0)
	if err != nil {
		return nil, f.explainDecodeError(0, err)
	}
	if !first.isObject() {
		return nil, errors.New("a model's configuration must be a JSON object")
	}
	if err := json.Unmarshal(f, &config); err != nil {
		// The first value is valid JSON, so look for the fault after it.
		extra := errors.New("more text follows the model's configuration: put each configuration in a file of its own")
		return nil, f.errorAt(f.syntaxErrorOffset(0), extra)
	}
	return config, nil
}

// addObject adds the shape that an object describes. Its keys are read as a header, and its values as a row.
func (r *reader) addObject(object jsonValue) error {
	if !object.isObject() {
		return fmt.Errorf(`%.40q is not a shape: write an object such as {"m": 1, "n": 2, "k": 3}`, object.text)
	}

	var names, cells []string
	for _, member := range object.children() {
		if (member.isObject() || member.isArray()) && !r.ignores(member.key) {
			return fmt.Errorf("%.40q holds more than one value, so this is neither a shape nor a model's configuration", member.key)
		}
		names = append(names, member.key)
		cells = append(cells, member.cell())
	}

	h, err := r.parseHeader(names)
	if err != nil {
		return err
	}
	return r.addRow(h, cells)
}

// prepare checks the file's size, and overwrites what people and Python write but a JSON decoder would refuse.
func (f jsonFile) prepare() error {
	if len(f) > maxHead {
		return fmt.Errorf("the input is over the limit of %d MiB for JSON", maxHead>>20)
	}
	f.blankOutComments()
	f.quoteNonFiniteNumbers()
	return nil
}

// blankOutComments overwrites each comment line with spaces, so that everything else keeps its offset.
func (f jsonFile) blankOutComments() {
	for line := range nonEmptyLines(f) {
		if isBlankOrComment(string(line)) {
			copy(line, bytes.Repeat([]byte(" "), len(line)))
		}
	}
}

// stringOrNonFinite matches a string, or one of the words that Python writes for a number that JSON cannot hold.
var stringOrNonFinite = regexp.MustCompile(`"(?:[^"\\\n]|\\.)*"|-?Infinity|NaN`)

// quoteNonFiniteNumbers overwrites each of those words with a string of its length. NaN is how pandas writes an empty
// cell. Either string is an error wherever a number is needed.
func (f jsonFile) quoteNonFiniteNumbers() {
	if !bytes.Contains(f, []byte("NaN")) && !bytes.Contains(f, []byte("Infinity")) {
		return
	}
	replacements := map[string]string{"NaN": `"" `, "Infinity": `"inf"   `, "-Infinity": `"-inf"   `}
	for _, token := range stringOrNonFinite.FindAll(f, -1) {
		copy(token, replacements[string(token)])
	}
}

// explainDecodeError turns the error from decoding the value at the offset start into one that names a line.
func (f jsonFile) explainDecodeError(start int, err error) error {
	if syntaxErr, ok := errors.AsType[*json.SyntaxError](err); ok {
		return f.errorAt(f.syntaxErrorOffset(start), fmt.Errorf("invalid JSON: %w", syntaxErr))
	}
	return f.errorAt(len(bytes.TrimSpace(f)), errors.New("the JSON is cut short"))
}

// syntaxErrorOffset parses the file from the offset start as one value, and returns the offset of the first syntax
// error. It returns start if there is none.
func (f jsonFile) syntaxErrorOffset(start int) int {
	err := json.Unmarshal(f[start:], new(json.RawMessage))
	if syntaxErr, ok := errors.AsType[*json.SyntaxError](err); ok {
		return start + max(int(syntaxErr.Offset)-1, 0) // Offset counts the offending byte too
	}
	return start
}

// errorAt prefixes an error with the number of the line that holds an offset. Lines end at LF, CR or CRLF.
func (f jsonFile) errorAt(offset int, err error) error {
	before := string(f[:min(offset, len(f))])
	lineEnds := strings.Count(before, "\n") + strings.Count(before, "\r") - strings.Count(before, "\r\n")
	return atLine(lineEnds+1, err)
}

// nextValue returns a decoder's next value. The decoder's input starts at the offset base in the file.
func nextValue(decoder *json.Decoder, base int) (jsonValue, error) {
	var v jsonValue
	err := decoder.Decode(&v.text)
	v.offset = base + int(decoder.InputOffset()) - len(v.text)
	return v, err
}

func (v jsonValue) isObject() bool { return v.text[0] == '{' }
func (v jsonValue) isArray() bool  { return v.text[0] == '[' }

// children returns the elements of an array, or the members of an object. Unlike decoding into a map, it keeps the
// members' order and any repeated keys.
func (v jsonValue) children() []jsonValue {
	// The text is valid JSON, so none of the decoder's calls can fail.
	decoder := json.NewDecoder(bytes.NewReader(v.text))
	_, _ = decoder.Token() // the opening bracket

	var children []jsonValue
	for decoder.More() {
		var key json.Token
		if v.isObject() {
			key, _ = decoder.Token()
		}
		child, _ := nextValue(decoder, v.offset)
		child.key, _ = key.(string)
		children = append(children, child)
	}
	return children
}

// modelConfigKeys are keys that only a model's configuration has.
var modelConfigKeys = []string{"model_type", "architectures", "text_config", "hidden_size"}

func (v jsonValue) isModelConfig() bool {
	hasConfigKey := func(member jsonValue) bool { return slices.Contains(modelConfigKeys, member.key) }
	return v.isObject() && slices.ContainsFunc(v.children(), hasConfigKey)
}

// rows returns the values in a top-level value that should each be a shape. These are the elements of an array, or
// those of an array that is an object's only member, or else the value itself.
func (v jsonValue) rows() []jsonValue {
	if v.isArray() {
		return v.children()
	}
	if v.isObject() {
		if members := v.children(); len(members) == 1 && members[0].isArray() {
			return members[0].children()
		}
	}
	return []jsonValue{v}
}

// cell returns a scalar as a table would hold it: a string unquoted, null as "", and a number or boolean as written.
func (v jsonValue) cell() string {
	var cell string
	if json.Unmarshal(v.text, &cell) != nil {
		return string(v.text)
	}
	return cell
}
