package safetensors

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const (
	// Extension ends the name of a file of tensors.
	Extension = ".safetensors"
	// IndexName is the name of the file that lists the shards of a checkpoint.
	IndexName = "model" + Extension + ".index.json"

	singleFileName = "model" + Extension
)

// Files returns the names of the files that hold the checkpoint in a folder, which may be none. A folder may hold the
// weights twice, in two conventions, so the files that transformers would load come before any others.
func Files(folder fs.FS) ([]string, error) {
	entries, err := fs.ReadDir(folder, ".")
	if err != nil {
		return nil, err
	}

	var names []string
	for _, entry := range entries {
		// macOS keeps a file's attributes in a hidden file with the same extension.
		if name := entry.Name(); strings.HasSuffix(name, Extension) && !strings.HasPrefix(name, ".") {
			names = append(names, name)
		}
	}
	if len(names) == 0 {
		return nil, nil
	}
	if slices.Contains(names, singleFileName) {
		return []string{singleFileName}, nil
	}

	shards, err := indexedFiles(folder)
	if errors.Is(err, fs.ErrNotExist) {
		return names, checkNoShardIsMissing(names)
	}
	return shards, err
}

// shardName matches a name such as model-00001-of-00004.safetensors, and captures the number of shards.
var shardName = regexp.MustCompile(`-\d+-of-(\d+)\.safetensors$`)

// IsShard reports whether a file of a folder holds only a part of its checkpoint, by its name or by the index.
func IsShard(folder fs.FS, name string) bool {
	indexed, _ := indexedFiles(folder) // without an index that can be read, the name alone tells
	return shardName.MatchString(name) || slices.Contains(indexed, name)
}

// checkNoShardIsMissing returns an error if the files are fewer than their names say, as after a failed download.
func checkNoShardIsMissing(names []string) error {
	shards := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !shardName.MatchString(name) })
	for _, name := range shards {
		if count, _ := strconv.Atoi(shardName.FindStringSubmatch(name)[1]); count > len(shards) {
			return fmt.Errorf("%s is one of %d files, but the folder has only %d", name, count, len(shards))
		}
	}
	return nil
}

// indexedFiles returns the names of the files that a folder's index lists.
func indexedFiles(folder fs.FS) ([]string, error) {
	text, err := fs.ReadFile(folder, IndexName)
	if err != nil {
		return nil, err
	}
	var index struct {
		FileOf map[string]string `json:"weight_map"`
	}
	if err := json.Unmarshal(text, &index); err != nil {
		return nil, fmt.Errorf("%s: %w", IndexName, err)
	}
	if len(index.FileOf) == 0 {
		return nil, fmt.Errorf("%s has no weight_map", IndexName)
	}
	return slices.Compact(slices.Sorted(maps.Values(index.FileOf))), nil
}

// ReadFiles returns the tensors of some files of a folder. It is an error if two files have a tensor of one name.
func ReadFiles(folder fs.FS, names []string) (map[string]Tensor, error) {
	all := map[string]Tensor{}
	for _, name := range names {
		tensors, err := readFile(folder, name)
		if err != nil {
			return nil, err
		}
		for tensorName, t := range tensors {
			if _, found := all[tensorName]; found {
				return nil, fmt.Errorf("%s: another file also has the tensor %.100q: give the one file to read", name, tensorName)
			}
			all[tensorName] = t
		}
	}
	return all, nil
}

func readFile(folder fs.FS, name string) (map[string]Tensor, error) {
	file, err := folder.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()

	tensors, err := ReadHeader(file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return tensors, nil
}
