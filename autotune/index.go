package autotune

import (
	"hash/maphash"
	"sync"
	"sync/atomic"

	"github.com/gemmtune/gemmtune/gemm"
)

// index finds a shape's slot with no lock and no allocation. A sync.Map would hash the shape through
// an interface, at several times the cost.
//
// It is an open-addressed table that is never more than half full, and from which nothing is removed.
type index struct {
	table atomic.Pointer[table]

	adding sync.Mutex
	count  int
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
	t := x.table.Load()
	if x.count++; t == nil || 2*x.count > len(*t) {
		t = t.doubled()
		x.table.Store(t)
	}
	cell, _ := t.cell(shape)
	cell.Store(&entry{shape, s})
	return s
}

func (t *table) doubled() *table {
	if t == nil {
		return new(make(table, 2))
	}
	larger := make(table, 2*len(*t))
	for i := range *t {
		if e := (*t)[i].Load(); e != nil {
			cell, _ := larger.cell(e.shape)
			cell.Store(e)
		}
	}
	return &larger
}
