package safetensors

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"testing/iotest"

	"github.com/google/go-cmp/cmp"
)

// withLength returns the start of a file that has a header.
func withLength(header string) []byte {
	return append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header...)
}

const twoTensors = `{"__metadata__": {"format": "pt", "shape": "any text"},
	"a.weight": {"dtype": "BF16", "shape": [3, 2], "data_offsets": [0, 12]},
	"a.scale": {"dtype": "F32", "shape": [], "data_offsets": [12, 16]}}   `

func TestOnlyTheHeaderIsRead(t *testing.T) {
	values := iotest.ErrReader(errors.New("the values were read"))
	got, err := ReadHeader(io.MultiReader(bytes.NewReader(withLength(twoTensors)), values))
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(map[string]Tensor{"a.weight": {"BF16", []int{3, 2}}, "a.scale": {"F32", []int{}}}, got); diff != "" {
		t.Error(diff)
	}
}

var damagedFiles = map[string]string{
	"":                                   "cut short",
	string(withLength(twoTensors)[:100]): "cut short",
	"version 1\noid sha256:12":           "Git LFS",
	"PK\x03\x04 an archive":              "not a safetensors file",
	string(binary.LittleEndian.AppendUint64(nil, MaxHeaderBytes+1)): "over the limit of 100 MB",

	string(withLength(`[1]`)):                                     "not a JSON object",
	string(withLength(`{"a": {"dtype": "F16"}}`)):                 `tensor "a" needs`,
	string(withLength(`{"a": {"dtype": "F16", "shape": [1.5]}}`)): `tensor "a" needs`,
	string(withLength(`{"a\u001b": {}}`)):                         "control character",
}

func TestADamagedFileIsNamedForItsCause(t *testing.T) {
	for file, says := range damagedFiles {
		if _, err := ReadHeader(strings.NewReader(file)); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("%.40q gave %v, want %q", file, err, says)
		}
	}
}

func FuzzReadHeader(f *testing.F) {
	f.Add(string(withLength(twoTensors)))
	for file := range damagedFiles {
		f.Add(file)
	}
	f.Fuzz(func(t *testing.T, file string) {
		reader := strings.NewReader(file)
		tensors, err := ReadHeader(reader)
		if err != nil {
			return
		}
		if read := len(file) - reader.Len(); uint64(read) > 8+binary.LittleEndian.Uint64([]byte(file)) {
			t.Errorf("%d bytes were read", read)
		}
		for name, tensor := range tensors {
			if tensor.Type == "" || tensor.Shape == nil {
				t.Errorf("%q is %+v", name, tensor)
			}
		}
	})
}

func TestAFolderGivesEachTensorOnce(t *testing.T) {
	file := func(tensor string) *fstest.MapFile {
		return &fstest.MapFile{Data: withLength(`{"` + tensor + `": {"dtype": "F16", "shape": [1]}}`)}
	}
	index := &fstest.MapFile{Data: []byte(`{"weight_map": {"a": "m-1-of-2.safetensors", "b": "m-2-of-2.safetensors"}}`)}
	const first, second = "m-1-of-2.safetensors", "m-2-of-2.safetensors"

	for _, c := range []struct {
		folder fstest.MapFS
		want   string // the tensors, or a part of the error
	}{
		{fstest.MapFS{first: file("a"), second: file("b"), "._" + first: {Data: []byte("attributes")}}, "[a b]"},
		{fstest.MapFS{first: file("a"), second: file("b"), IndexName: index, "consolidated.safetensors": file("c")}, "[a b]"},
		{fstest.MapFS{"model.safetensors": file("a"), "model.fp16.safetensors": file("a")}, "[a]"},
		{fstest.MapFS{"model.bin": file("a"), IndexName: index}, "[]"},
		{fstest.MapFS{first: file("a"), IndexName: index}, "open " + second},
		{fstest.MapFS{first: file("a"), "adapter.safetensors": file("b")}, "is one of 2 files, but the folder has only 1"},
		{fstest.MapFS{first: file("a"), second: file("a")}, second + `: another file also has the tensor "a"`},
		{fstest.MapFS{first: file("a"), IndexName: {Data: []byte("{")}}, IndexName + ": unexpected end"},
		{fstest.MapFS{first: file("a"), IndexName: {Data: []byte("{}")}}, "has no weight_map"},
		{fstest.MapFS{first: file("a"), second: {}}, second + ": the header is cut short"},
	} {
		var tensors map[string]Tensor
		names, err := Files(c.folder)
		if err == nil {
			tensors, err = ReadFiles(c.folder, names)
		}
		got := "[" + strings.Join(slices.Sorted(maps.Keys(tensors)), " ") + "]"
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("%v gave %s, want %s", slices.Sorted(maps.Keys(c.folder)), got, c.want)
		}
	}
}
