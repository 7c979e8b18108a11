// Package journal carries the counts of a program's GEMM calls from the preload library to 'tune exec'.
//
// A journal is a folder with two files for each process. NAME.jsonl has a line for each kind of call, and NAME.counts
// has a 64-bit counter for each line. The process maps the counters into its memory. So counting a call costs one
// addition, and the counts survive however the process ends.
//
// Only the same build reads a journal, so the format may change freely.
package journal

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/gemmtune/gemmtune/gemm"
)

const (
	entriesSuffix = ".jsonl"
	countsSuffix  = ".counts"
	counterBytes  = 8
)

// Entry is one kind of call.
type Entry struct {
	// Reason says why the calls were passed on to cuBLAS. It is empty if they were served or refused.
	Reason string `json:"reason,omitzero"`
	// Refused says that the calls returned an error, under the policy fail.
	Refused bool `json:"refused,omitzero"`
	// Cost is the workload.EstimatedCost of one call, or zero if it has no shape.
	Cost float64 `json:"cost,omitzero"`
	// SavedMicros is the GPU time that each served call is estimated to save.
	SavedMicros float64 `json:"saved_us,omitzero"`
	// Miss is set if the calls' shape has no fresh decision of its own.
	Miss Miss `json:"miss,omitzero"`
	// BatchInvariant says that the process asked for batch invariance.
	BatchInvariant bool `json:"batch_invariant,omitzero"`
	// Shape is the key, or only the MxNxK, of calls that were passed on under batch invariance. It is "" if unknown.
	Shape string `json:"shape,omitzero"`
}

// Miss is a shape that should be tuned, and where.
type Miss struct {
	Shape  gemm.Shape `json:"shape"`
	Target Target     `json:"target"`
	// Borrows says that another shape's decision serves this one.
	Borrows bool `json:"borrows"`
}

// Target is what another process needs to make decisions that the program will find fresh.
type Target struct {
	// Model and Address are those of the device.
	Model   string `json:"model"`
	Address string `json:"address"`
	// VisibleDevices is the program's CUDA_VISIBLE_DEVICES, on which the address depends. It is "" if that is unset.
	VisibleDevices string `json:"visible_devices"`
	// CuBLASLt is the path of the library that the program's engine uses.
	CuBLASLt string `json:"cublaslt"`
	// NoBorrow says that the program uses only a shape's own decision.
	NoBorrow bool `json:"no_borrow"`
	// BatchInvariant says that the program uses only batch-invariant decisions.
	BatchInvariant bool `json:"batch_invariant"`
}

// Counts maps each kind of call to the number of such calls.
type Counts map[Entry]int

// Read adds up the counts of every process in a journal. Even with an error, it returns those that it could read.
func Read(folder string) (Counts, error) {
	counts := Counts{}
	files, err := os.ReadDir(folder)
	for _, file := range files {
		if name, found := strings.CutSuffix(file.Name(), countsSuffix); found {
			err = errors.Join(err, counts.addProcess(filepath.Join(folder, name)))
		}
	}
	return counts, err
}

// addProcess adds the counts of one process, which may still be running.
func (c Counts) addProcess(base string) error {
	// A line is written before its counter can rise, so the counters are read first.
	counters, err := os.ReadFile(base + countsSuffix)
	if err != nil {
		return err
	}
	lines, err := os.ReadFile(base + entriesSuffix)
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}

	for line := range bytes.Lines(lines) {
		if len(counters) < counterBytes {
			break
		}
		calls := int(binary.NativeEndian.Uint64(counters))
		counters = counters[counterBytes:]
		if calls == 0 {
			continue // this also passes over a line that the process did not live to finish
		}
		var entry Entry
		if err := json.Unmarshal(line, &entry); err != nil {
			return fmt.Errorf("%s: %w", base+entriesSuffix, err)
		}
		c[entry] += calls
	}
	return nil
}
