package autotune

import (
	"hash/maphash"
	"math/bits"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gemmtune/gemmtune/gemm"
)

// defaultMaxPlans take some tens of megabytes.
const defaultMaxPlans = 8192

// index finds a shape's slot with no lock and no allocation. A sync.Map would hash the shape through
// an interface, at several times the cost.
//
// It is an open-addressed table that is never more than half full. At its limit, it forgets its older half.
type index struct {
	table atomic.Pointer[table]

	limit int

	adding  sync.Mutex
	entries []*entry // the oldest first
}

type table []atomic.Pointer[entry]

type entry struct {
	shape gemm.Shape
	slot  *slot
}

var seed = maphash.MakeSeed()

// cell returns the one that holds a shape, and its entry, or else the empty one where it belongs.
func (t table) cell(shape gemm.Shape) (*atomic.Pointer[entry], *entry) {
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
		if _, e := t.cell(shape); e != nil {
			return e.slot
		}
	}
	return nil
}

// add gives a shape a slot, unless it has one, and returns the one that it has.
func (x *index) add(shape gemm.Shape, s *slot) *slot {
	x.adding.Lock()
	defer x.adding.Unlock()
	if had := x.find(shape); had != nil {
		return had
	}
	t, full := x.table.Load(), len(x.entries) >= x.limit
	if full {
		x.entries = slices.Delete(x.entries, 0, (len(x.entries)+1)/2)
	}
	added := &entry{shape, s}
	if x.entries = append(x.entries, added); full || t == nil || 2*len(x.entries) > len(*t) {
		x.table.Store(tableOf(x.entries))
	} else {
		t.put(added)
	}
	return s
}

func (x *index) clear() {
	x.adding.Lock()
	defer x.adding.Unlock()
	x.entries = nil
	x.table.Store(nil)
}

func (t table) put(e *entry) {
	cell, _ := t.cell(e.shape)
	cell.Store(e)
}

func tableOf(entries []*entry) *table {
	t := make(table, 2<<bits.Len(uint(len(entries))))
	for _, e := range entries {
		t.put(e)
	}
	return &t
}
