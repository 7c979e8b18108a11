package store

import (
	"slices"
	"strings"
	"sync"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/gemm"
)

// table is records in the order of their ids. It never changes, so it is read with no lock.
type table struct {
	records []record
	// kin holds the shapes under each key whose own shape is a [Kind].
	kin func() map[cache.Key][]gemm.Shape
}

func newTable(records []record) *table {
	return &table{records, sync.OnceValue(func() map[cache.Key][]gemm.Shape { return indexKin(records) })}
}

func indexKin(records []record) map[cache.Key][]gemm.Shape {
	kin := map[cache.Key][]gemm.Shape{}
	for _, r := range records {
		parts := strings.Split(r.id, "|")
		var shape gemm.Shape
		if shape.UnmarshalText([]byte(parts[1])) != nil {
			continue // and decoding it says so
		}
		kind := cache.Key{Device: parts[0], Shape: Kind(shape), Variant: parts[2]}
		if shapes := kin[kind]; len(shapes) == 0 || shapes[len(shapes)-1] != shape {
			kin[kind] = append(shapes, shape)
		}
	}
	return kin
}

func search(records []record, id string) (int, bool) {
	return slices.BinarySearchFunc(records, id, func(r record, id string) int { return strings.Compare(r.id, id) })
}

// under returns the records whose ids have a prefix, which must end in a bar.
func (t *table) under(prefix string) []record {
	first, _ := search(t.records, prefix)
	end, _ := search(t.records, prefix[:len(prefix)-1]+string('|'+1))
	return t.records[first:end]
}

// with returns a table in which some records are added, or replace those of their ids.
func (t *table) with(changes ...record) *table {
	if len(changes) == 0 {
		return t
	}
	records := slices.Clone(t.records)
	for _, r := range changes {
		if i, found := search(records, r.id); found {
			records[i] = r
		} else {
			records = slices.Insert(records, i, r)
		}
	}
	return newTable(records)
}

// Kind returns a valid shape without its sizes and strides, which is what two shapes must share for one kernel
// to run both. It clears the fields that may differ, so a field that is added to the shape has to match.
func Kind(s gemm.Shape) gemm.Shape {
	s = s.Canonical()
	s.M, s.N, s.K, s.Batch = 0, 0, 0, 0
	s.LDA, s.LDB, s.LDC = 0, 0, 0
	s.StrideA, s.StrideB, s.StrideC = 0, 0, 0
	return s
}
