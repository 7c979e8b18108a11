package store

import (
	"slices"
	"strings"
	"sync"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/gemm"
)

// table holds a database's records in memory. A table never changes once it is made, so readers need no lock.
type table struct {
	// records are sorted by id.
	records []record
	// shapesByKind returns the result of [indexByKind], which it computes on the first call.
	shapesByKind func() map[cache.Key][]gemm.Shape
	// decoded maps the prefix of some ids to their []cache.Decision, once [DB.Get] has decoded them. That takes a few
	// hundred microseconds, and every shape in a bucket asks for the same lender.
	decoded sync.Map
}

// newTable returns a table of records, which must be sorted by id.
func newTable(records []record) *table {
	index := func() map[cache.Key][]gemm.Shape { return indexByKind(records) }
	return &table{records: records, shapesByKind: sync.OnceValue(index)}
}

// indexByKind groups the records' shapes by device model, [Kind] and variant. It reads only the records' ids, so
// it decodes no decision.
func indexByKind(records []record) map[cache.Key][]gemm.Shape {
	index := map[cache.Key][]gemm.Shape{}
	for _, r := range records {
		model, shapeKey, variant := r.splitID()
		var shape gemm.Shape
		if shape.UnmarshalText([]byte(shapeKey)) != nil {
			continue // it is of a later kind, or else is damage, which decoding the record reports
		}

		// A key has one record for each set of family versions, and those records are adjacent.
		key := cache.Key{Device: model, Shape: Kind(shape), Variant: variant}
		shapes := index[key]
		if len(shapes) == 0 || shapes[len(shapes)-1] != shape {
			index[key] = append(shapes, shape)
		}
	}
	return index
}

// search returns the index at which id is in the sorted records, or at which it would be inserted.
func search(records []record, id string) (index int, found bool) {
	return slices.BinarySearchFunc(records, id, func(r record, id string) int { return strings.Compare(r.id, id) })
}

// withPrefix returns the records whose ids start with prefix, which must end in "|".
func (t *table) withPrefix(prefix string) []record {
	// Replacing the final "|" with the next character gives the first string that sorts after all such ids.
	afterPrefix := prefix[:len(prefix)-1] + string('|'+1)

	first, _ := search(t.records, prefix)
	end, _ := search(t.records, afterPrefix)
	return t.records[first:end]
}

// with returns a table that has t's records and the changes. A change replaces the record that has the same id.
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

// Kind returns a valid shape without its sizes and strides. One kernel can run two shapes only if they are of the
// same kind. Kind clears the fields that may differ, so a field that is added to [gemm.Shape] has to match.
func Kind(s gemm.Shape) gemm.Shape {
	s = s.Canonical()
	s.M, s.N, s.K, s.Batch = 0, 0, 0, 0
	s.LDA, s.LDB, s.LDC = 0, 0, 0
	s.StrideA, s.StrideB, s.StrideC = 0, 0, 0
	return s
}
