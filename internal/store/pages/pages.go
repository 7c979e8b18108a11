// Package pages reads a bbolt file that may be damaged, and checks the file's structure as it goes.
//
// bbolt trusts the pages that it reads. A damaged page can make bbolt crash, loop for ever or silently lose
// records, and bbolt can only read a real file. This reader checks every bound, and accepts any [io.ReaderAt].
package pages

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"

	"github.com/gemmtune/gemmtune/cache"
)

// ErrForeign is returned for a file that is not a bbolt file.
var ErrForeign = errors.New("it has no bbolt header")

// These constants describe a page in version 2 of bbolt's file format. A page has a header, then an array of
// fixed-size elements, and then the keys and values that the elements point to.
const (
	// The header starts with the page's 64-bit ID.
	headerBytes    = 16
	kindOffset     = 8  // uint16
	countOffset    = 10 // uint16: the number of elements
	overflowOffset = 12 // uint32: the number of following pages that continue this page

	branchPage   = 0x01
	leafPage     = 0x02
	freeListPage = 0x10

	elementBytes = 16
	// bucketFlag marks a leaf element whose value is a nested bucket.
	bucketFlag = 0x01
	// bucketHeaderBytes is the size of the header that starts a bucket's value. Its first field is the ID of the
	// bucket's root page.
	bucketHeaderBytes = 16

	pageIDBytes = 8
	// longFreeList, as a free list's element count, means that the real count takes the place of the first ID.
	longFreeList = math.MaxUint16
)

// maxDepth limits the nesting of branch pages and buckets. It is far more than a real file has.
const maxDepth = 64

var le = binary.LittleEndian

// corruptf returns a [cache.ErrCorrupt] with a formatted explanation.
func corruptf(format string, args ...any) error {
	return fmt.Errorf("%w: %s", cache.ErrCorrupt, fmt.Sprintf(format, args...))
}

// Visitor is called for each record in key order, with the path of the record's bucket, such as "/decisions".
// The key and value are valid only until the Visitor returns.
type Visitor func(bucket string, key, value []byte) error

// Walk calls visit for every record in a bbolt file. If Walk returns nil, the file is safe for bbolt to open: both
// meta pages are valid, the keys are in order, and every page is either used once or listed as free once.
//
// A problem with the file's contents is reported as [ErrForeign] or [cache.ErrCorrupt]. Any other error comes from
// file or from visit.
func Walk(file io.ReaderAt, size int64, visit Visitor) error {
	m, err := newestMeta(file, size)
	if err != nil {
		return err
	}
	if m.pageCount < metaPages || m.pageCount > uint64(size)/m.pageBytes {
		return corruptf("it has %d bytes, too few for its %d pages of %d", size, m.pageCount, m.pageBytes)
	}

	w := &walker{file: file, meta: m, visit: visit, seen: make([]bool, m.pageCount)}
	for id := range metaPages {
		w.seen[id] = true
	}
	if err := w.walkPageID(&bucketState{}, m.root, nil, 0); err != nil {
		return err
	}

	if m.freeList == noFreeList {
		return nil
	}
	if err := w.markFreePages(); err != nil {
		return err
	}
	if lost := slices.Index(w.seen, false); lost >= 0 {
		return corruptf("page %d is neither in use nor free", lost)
	}
	return nil
}

// page holds the bytes of a page and its overflow pages. It has at least headerBytes.
type page []byte

func (p page) id() uint64       { return le.Uint64(p) }
func (p page) kind() uint16     { return le.Uint16(p[kindOffset:]) }
func (p page) count() int       { return int(le.Uint16(p[countOffset:])) }
func (p page) overflow() uint64 { return uint64(le.Uint32(p[overflowOffset:])) }

// element is one entry of a branch or leaf page. Its offset and sizes have not been checked.
type element struct {
	keyOffset  uint64 // from the start of the page
	keyBytes   uint64
	valueBytes uint64 // leaf only; the value follows the key
	isBucket   bool   // leaf only
	child      uint64 // branch only: the ID of the page that starts with this key
}

// element decodes element i of a branch or leaf page. The page must be long enough to contain it.
func (p page) element(i int) element {
	offset := uint64(headerBytes + i*elementBytes)
	b := p[offset:]
	word := func(n int) uint64 { return uint64(le.Uint32(b[4*n:])) }

	// In the file, a key's position is relative to its element.
	if p.kind() == branchPage {
		return element{keyOffset: offset + word(0), keyBytes: word(1), child: le.Uint64(b[8:])}
	}
	return element{isBucket: word(0)&bucketFlag != 0, keyOffset: offset + word(1), keyBytes: word(2), valueBytes: word(3)}
}

// walker holds the state of one call to Walk.
type walker struct {
	meta
	file    io.ReaderAt
	visit   Visitor
	seen    []bool           // for each page ID, whether the page has been found in use or free
	buffers [maxDepth][]byte // a page buffer for each depth, so that reading a child keeps its parent intact
}

// bucketState tracks the walk through one bucket.
type bucketState struct {
	path    string
	lastKey []byte // the latest leaf key, which every later key must exceed
}

// markSeen records that a page is in use or free. Refusing to see a page twice also rules out cycles.
func (w *walker) markSeen(id uint64) error {
	if id >= w.pageCount || w.seen[id] {
		return corruptf("page %d is used twice, or is past the end", id)
	}
	w.seen[id] = true
	return nil
}

// readPage reads a page and its overflow pages into the buffer for depth, and marks them all as seen.
func (w *walker) readPage(id uint64, depth int) (page, error) {
	pageBytes := int(w.pageBytes)
	p := page(w.buffers[depth][:0])
	last := id // until the header has been read
	for next := id; next <= last; next++ {
		if err := w.markSeen(next); err != nil {
			return nil, err
		}

		start := len(p)
		p = slices.Grow(p, pageBytes)[:start+pageBytes]
		if n, err := w.file.ReadAt(p[start:], int64(next*w.pageBytes)); n < pageBytes {
			return nil, fmt.Errorf("reading page %d: %w", next, err)
		}

		if p.id() != id {
			return nil, corruptf("page %d has another page's number", id)
		}
		last = id + p.overflow()
	}
	w.buffers[depth] = p
	return p, nil
}

// markFreePages reads the free list, and marks each page in it as seen.
func (w *walker) markFreePages() error {
	p, err := w.readPage(w.freeList, 0)
	if err != nil {
		return err
	}

	count := uint64(p.count())
	ids := p[headerBytes:]
	if count == longFreeList {
		count = le.Uint64(ids)
		ids = ids[pageIDBytes:]
	}
	if p.kind() != freeListPage || count > uint64(len(ids)/pageIDBytes) {
		return corruptf("page %d is not a valid list of free pages", w.freeList)
	}

	for i := range count {
		if err := w.markSeen(le.Uint64(ids[pageIDBytes*i:])); err != nil {
			return err
		}
	}
	return nil
}

// walkPageID reads the page with the given ID, and calls walkPage on it.
func (w *walker) walkPageID(bucket *bucketState, id uint64, firstKey []byte, depth int) error {
	if depth >= maxDepth {
		return corruptf("its pages nest too deeply")
	}
	p, err := w.readPage(id, depth)
	if err != nil {
		return err
	}
	return w.walkPage(bucket, p, firstKey, depth)
}

// walkPage checks a branch or leaf page, and visits every record under it. The page must start with firstKey, the
// key that its parent has for it. For a bucket's root page, firstKey is nil.
func (w *walker) walkPage(bucket *bucketState, p page, firstKey []byte, depth int) error {
	// end is where the page's contents so far end. Each key must start at or after it.
	end := uint64(headerBytes + p.count()*elementBytes)
	knownKind := p.kind() == leafPage || p.kind() == branchPage
	isRootLeaf := p.kind() == leafPage && firstKey == nil
	wronglyEmpty := p.count() == 0 && !isRootLeaf
	if !knownKind || wronglyEmpty || end > uint64(len(p)) {
		return corruptf("page %d has a bad header", p.id())
	}

	for i := range p.count() {
		e := p.element(i)
		valueOffset := e.keyOffset + e.keyBytes
		if e.keyOffset < end || e.keyBytes == 0 || valueOffset+e.valueBytes > uint64(len(p)) {
			return corruptf("an element of page %d is out of bounds", p.id())
		}
		end = valueOffset + e.valueBytes
		key := p[e.keyOffset:valueOffset]
		value := p[valueOffset:end]

		differsFromParent := i == 0 && firstKey != nil && !bytes.Equal(key, firstKey)
		if bytes.Compare(key, bucket.lastKey) <= 0 || differsFromParent {
			return corruptf("the keys of page %d are out of order", p.id())
		}
		if p.kind() == leafPage {
			bucket.lastKey = append(bucket.lastKey[:0], key...)
		}

		var err error
		switch {
		case p.kind() == branchPage:
			err = w.walkPageID(bucket, e.child, key, depth+1)
		case e.isBucket:
			err = w.walkBucket(bucket.path+"/"+string(key), value, depth+1)
		default:
			err = w.visit(bucket.path, key, value)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// walkBucket walks a nested bucket, given the bucket's value in its parent. The value names the bucket's root
// page. A small bucket has the root ID zero instead, and its only page follows inline in the value.
func (w *walker) walkBucket(path string, value []byte, depth int) error {
	if len(value) >= bucketHeaderBytes {
		bucket := &bucketState{path: path}
		if root := le.Uint64(value); root != 0 {
			return w.walkPageID(bucket, root, nil, depth)
		}
		inline := page(value[bucketHeaderBytes:])
		if len(inline) >= headerBytes && inline.kind() == leafPage && depth < maxDepth {
			return w.walkPage(bucket, inline, nil, depth)
		}
	}
	return corruptf("the bucket %.80q has no root", path)
}
