package autotune

import (
	"hash/maphash"
	"math/bits"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gemmtune/gemmtune/gemm"
)

// index is a map from shapes to slots whose readers take no lock and allocate nothing. A sync.Map would hash the
// shape through an interface, at several times the cost.
//
// It is an open-addressed hash table that is never more than half full. At its limit, it forgets its older half.
type index struct {
	table atomic.Pointer[table]
	limit int

	writing sync.Mutex
	entries []*entry // the oldest first
}

type table []atomic.Pointer[entry]

type entry struct {
	shape gemm.Shape
	slot  *slot
}

var seed = maphash.MakeSeed()

// probe returns the cell that holds a shape, and its entry, or else the empty cell where the shape belongs.
func (t table) probe(shape gemm.Shape) (*atomic.Pointer[entry], *entry) {
	for i := maphash.Comparable(seed, shape); ; i++ {
		cell := &t[i&uint64(len(t)-1)]
		if e := cell.Load(); e == nil || e.shape == shape {
			return cell, e
		}
	}
}

// find returns a shape's slot, or nil.
func (x *index) find(shape gemm.Shape) *slot {
	if t := x.table.Load(); t != nil {
		if _, e := t.probe(shape); e != nil {
			return e.slot
		}
	}
	return nil
}

// findOrInsert returns a shape's slot. If the shape has none, it gets the one given.
func (x *index) findOrInsert(shape gemm.Shape, s *slot) *slot {
	x.writing.Lock()
	defer x.writing.Unlock()
	if existing := x.find(shape); existing != nil {
		return existing
	}

	atLimit := len(x.entries) >= x.limit
	if atLimit {
		x.entries = slices.Delete(x.entries, 0, (len(x.entries)+1)/2)
	}
	added := &entry{shape, s}
	x.entries = append(x.entries, added)

	if t := x.table.Load(); atLimit || t == nil || 2*len(x.entries) > len(*t) {
		x.table.Store(newTable(x.entries))
	} else {
		t.put(added)
	}
	return s
}

func (x *index) clear() {
	x.writing.Lock()
	defer x.writing.Unlock()
	x.entries = nil
	x.table.Store(nil)
}

func (t table) put(e *entry) {
	cell, _ := t.probe(e.shape)
	cell.Store(e)
}

// newTable returns a table whose size is a power of two, and over twice the number of its entries.
func newTable(entries []*entry) *table {
	t := make(table, 2<<bits.Len(uint(len(entries))))
	for _, e := range entries {
		t.put(e)
	}
	return &t
}
