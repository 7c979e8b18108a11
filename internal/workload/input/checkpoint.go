package input

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/gemmtune/gemmtune/internal/safetensors"
	"github.com/gemmtune/gemmtune/internal/workload"
	"github.com/gemmtune/gemmtune/internal/workload/model"
)

const configName = "config.json"

// IsCheckpoint reports whether a path is for [ReadCheckpoint]: a folder, a file of tensors, or the index of some.
func IsCheckpoint(path string) bool {
	return isFolder(path) || strings.HasSuffix(path, safetensors.Extension) || filepath.Base(path) == safetensors.IndexName
}

func isFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// ReadCheckpoint returns the GEMMs of a checkpoint, from the headers of its safetensors files and the config.json
// beside them. The path of one shard, or of the index, stands for the whole checkpoint. As with [Read], the result's
// Notes are valid even with an error.
func ReadCheckpoint(path string, options model.Options) (Result, error) {
	folder, files, err := checkpointFiles(path)
	if err != nil {
		return Result{}, err
	}
	config, err := readConfig(folder)
	if err != nil {
		return Result{}, fmt.Errorf("%s: %w", configName, err)
	}

	var items []workload.Item
	var notes []string
	switch {
	case len(files) > 0:
		items, notes, err = itemsOfTensors(folder, files, config, options)
	case config != nil:
		items, notes, err = config.Items(options)
		if err != nil {
			err = fmt.Errorf("it has no safetensors files, so only its %s is read: %w", configName, err)
		} else {
			notes = append(notes, "it has no safetensors files, so only its "+configName+" is read")
		}
	default:
		err = errors.New("the folder has no safetensors files, and no " + configName)
	}

	var set workload.Set
	if err == nil {
		err = set.Add(items...)
	}
	return Result{Kind: Model, Items: set.Items(), Notes: notes}, err
}

// checkpointFiles returns a checkpoint's folder, and the names of its files of tensors.
func checkpointFiles(path string) (folder fs.FS, files []string, err error) {
	if _, err := os.Stat(path); err != nil {
		return nil, nil, errors.Unwrap(err) // the caller names the path
	}

	folder = os.DirFS(path)
	if !isFolder(path) {
		name := filepath.Base(path)
		folder = os.DirFS(filepath.Dir(path))
		if name != safetensors.IndexName && !safetensors.IsShard(folder, name) {
			return folder, []string{name}, nil
		}
	}
	files, err = safetensors.Files(folder)
	return folder, files, err
}

// readConfig returns the configuration in a folder, or nil if there is none.
func readConfig(folder fs.FS) (model.Config, error) {
	file, err := folder.Open(configName)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	defer file.Close()

	decoded, err := decode(file)
	if err != nil {
		return nil, err
	}
	text, err := io.ReadAll(io.LimitReader(decoded, maxHead+1))
	if err != nil {
		return nil, err
	}
	if err := jsonFile(text).prepare(); err != nil {
		return nil, err
	}
	return jsonFile(text).modelConfig()
}

func itemsOfTensors(folder fs.FS, files []string, config model.Config, options model.Options) ([]workload.Item, []string, error) {
	tensors, err := safetensors.ReadFiles(folder, files)
	if err != nil {
		return nil, nil, err
	}
	return model.Checkpoint{Tensors: tensors, Config: config}.Items(options)
}
