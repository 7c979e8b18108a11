// Package pages reads a bbolt file without trusting it.
//
// bbolt believes its pages. A damaged one can make it fault, loop for ever or lose records in silence,
// and it reads only real files. This reader checks every bound, and takes any [io.ReaderAt].
package pages

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"math"
	"math/bits"
	"slices"

	"github.com/gemmtune/gemmtune/cache"
)

// ErrForeign and [cache.ErrCorrupt] are the errors of a file's contents. Any other is the reader's or the visitor's.
var ErrForeign = errors.New("it has no bbolt header")

// As version 2 of bbolt's format fixes them.
const (
	magic, version           = 0xED0CDAED, 2
	branch, leaf, freeList   = 0x01, 0x02, 0x10
	isBucket                 = 0x01
	headerBytes, metaBytes   = 16, 80
	elementBytes, rootBytes  = 16, 16
	minPage, maxPage         = 1 << 10, 1 << 20
	metaPages                = 2
	noFreeList, longFreeList = math.MaxUint64, math.MaxUint16
)

// maxDepth is far more levels of branches and buckets than a real file has.
const maxDepth = 64

var order = binary.LittleEndian

func damaged(format string, args ...any) error {
	return fmt.Errorf("%w: %s", cache.ErrCorrupt, fmt.Sprintf(format, args...))
}

// Visitor is given each record in key order, with its bucket's path. The slices are valid until it returns.
type Visitor func(bucket string, key, value []byte) error

// Walk visits a file's records. If it returns nil, both meta pages are sound, the keys are in order, and
// each page is in use or free exactly once: bbolt can be let loose on the file.
func Walk(file io.ReaderAt, size int64, visit Visitor) error {
	m, err := newestMeta(file, size)
	if err != nil {
		return err
	}
	if m.pages < metaPages || m.pages > uint64(size)/m.pageBytes {
		return damaged("it has %d bytes, too few for its %d pages of %d", size, m.pages, m.pageBytes)
	}
	w := &walker{file: file, meta: m, visit: visit, claimed: make([]bool, m.pages)}
	w.claimed[0], w.claimed[1] = true, true
	if err := w.descend(&tree{}, m.root, nil, 0); err != nil || m.freeList == noFreeList {
		return err
	}
	if err := w.claimFree(); err != nil {
		return err
	}
	if lost := slices.Index(w.claimed, false); lost >= 0 {
		return damaged("page %d is neither in use nor free", lost)
	}
	return nil
}

type meta struct{ pageBytes, root, freeList, pages, transaction uint64 }

// newestMeta wants both to be sound. With one, bbolt would serve the commit before the last.
func newestMeta(file io.ReaderAt, size int64) (newest meta, err error) {
	for i := range metaPages {
		b, at := make([]byte, metaBytes), int64(newest.pageBytes)
		n, err := file.ReadAt(b, at)
		switch sum := fnv.New64a(); {
		case err != nil && !errors.Is(err, io.EOF):
			return meta{}, err
		case i == 0 && (order.Uint32(b[16:]) != magic || order.Uint32(b[20:]) != version):
			return meta{}, ErrForeign
		case n < metaBytes:
			return meta{}, damaged("it ends in its header, after %d bytes", size)
		default:
			if sum.Write(b[headerBytes:72]); sum.Sum64() != order.Uint64(b[72:]) {
				return meta{}, damaged("meta page %d fails its checksum", i)
			}
		}
		m := meta{uint64(order.Uint32(b[24:])), order.Uint64(b[32:]), order.Uint64(b[48:]), order.Uint64(b[56:]), order.Uint64(b[64:])}
		if m.pageBytes < minPage || m.pageBytes > maxPage || bits.OnesCount64(m.pageBytes) != 1 || i > 0 && m.pageBytes != newest.pageBytes {
			return meta{}, damaged("meta page %d has pages of %d bytes", i, m.pageBytes)
		}
		if i == 0 || m.transaction > newest.transaction {
			newest = m
		}
	}
	return newest, nil
}

// page is one with its overflow, and at least a header.
type page []byte

func (p page) kind() uint16 { return order.Uint16(p[8:]) }
func (p page) count() int   { return int(order.Uint16(p[10:])) }

type walker struct {
	meta
	file    io.ReaderAt
	visit   Visitor
	claimed []bool
	buffers [maxDepth][]byte
}

// tree is a bucket, as far as it has been walked.
type tree struct {
	path string
	last []byte
}

func (w *walker) claim(id uint64) error {
	if id >= w.pages || w.claimed[id] {
		return damaged("page %d is used twice, or is past the end", id)
	}
	w.claimed[id] = true
	return nil
}

func (w *walker) read(id uint64, depth int) (page, error) {
	p := w.buffers[depth][:0]
	for next, last := id, id; next <= last; next++ {
		if err := w.claim(next); err != nil {
			return nil, err
		}
		p = slices.Grow(p, int(w.pageBytes))[:len(p)+int(w.pageBytes)]
		if n, err := w.file.ReadAt(p[len(p)-int(w.pageBytes):], int64(next*w.pageBytes)); n < int(w.pageBytes) {
			return nil, fmt.Errorf("reading page %d: %w", next, err)
		}
		if order.Uint64(p) != id {
			return nil, damaged("page %d has another's number", id)
		}
		last = id + uint64(order.Uint32(p[12:]))
	}
	w.buffers[depth] = p
	return p, nil
}

func (w *walker) claimFree() error {
	p, err := w.read(w.freeList, 0)
	if err != nil {
		return err
	}
	count, ids := uint64(p.count()), p[headerBytes:]
	if count == longFreeList {
		count, ids = order.Uint64(ids), ids[8:]
	}
	if p.kind() != freeList || count > uint64(len(ids)/8) {
		return damaged("page %d is no list of free pages", w.freeList)
	}
	for i := range count {
		if err := w.claim(order.Uint64(ids[8*i:])); err != nil {
			return err
		}
	}
	return nil
}

// descend walks a page whose first key must be the one given, unless that is nil.
func (w *walker) descend(t *tree, id uint64, first []byte, depth int) error {
	if depth >= maxDepth {
		return damaged("its pages nest too deeply")
	}
	p, err := w.read(id, depth)
	if err != nil {
		return err
	}
	return w.walk(t, p, first, depth)
}

func (w *walker) walk(t *tree, p page, first []byte, depth int) error {
	end := uint64(headerBytes + p.count()*elementBytes) // of what the elements so far take
	if p.kind() != leaf && p.kind() != branch || end > uint64(len(p)) || p.count() == 0 && (first != nil || p.kind() == branch) {
		return damaged("page %d has a bad header", order.Uint64(p))
	}
	for i := range p.count() {
		at := headerBytes + i*elementBytes
		field := func(n int) uint64 { return uint64(order.Uint32(p[at+4*n:])) }
		start, keyBytes, valueBytes := uint64(at)+field(0), field(1), uint64(0)
		if p.kind() == leaf {
			start, keyBytes, valueBytes = uint64(at)+field(1), field(2), field(3)
		}
		if start < end || keyBytes == 0 || start+keyBytes+valueBytes > uint64(len(p)) {
			return damaged("an element of page %d is out of bounds", order.Uint64(p))
		}
		end = start + keyBytes + valueBytes
		key, value := p[start:][:keyBytes], p[start+keyBytes:end]
		if bytes.Compare(key, t.last) <= 0 || i == 0 && first != nil && !bytes.Equal(key, first) {
			return damaged("the keys of page %d are out of order", order.Uint64(p))
		}
		var err error
		switch {
		case p.kind() == branch:
			err = w.descend(t, order.Uint64(p[at+8:]), key, depth+1)
		case field(0)&isBucket != 0:
			t.last, err = append(t.last[:0], key...), w.bucket(t.path+"/"+string(key), value, depth+1)
		default:
			t.last, err = append(t.last[:0], key...), w.visit(t.path, key, value)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// bucket walks one whose root is a page of its own or, if it is small, follows in the value.
func (w *walker) bucket(path string, value []byte, depth int) error {
	switch t := (&tree{path: path}); {
	case len(value) >= rootBytes && order.Uint64(value) != 0:
		return w.descend(t, order.Uint64(value), nil, depth)
	case len(value) >= rootBytes+headerBytes && page(value[rootBytes:]).kind() == leaf && depth < maxDepth:
		return w.walk(t, page(value[rootBytes:]), nil, depth)
	}
	return damaged("the bucket %.80q has no root", path)
}
