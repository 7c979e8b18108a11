package pages

import (
	"errors"
	"hash/fnv"
	"io"
	"math"
	"math/bits"
)

// These constants describe the meta pages that start a file in version 2 of bbolt's format. bbolt writes each
// commit to the two meta pages in turn.
const (
	metaPages = 2
	metaBytes = 80

	// The offsets are from the start of the page.
	magicOffset       = 16 // uint32
	versionOffset     = 20 // uint32
	pageBytesOffset   = 24 // uint32
	rootOffset        = 32 // uint64, like all the fields that follow
	freeListOffset    = 48
	pageCountOffset   = 56
	transactionOffset = 64
	checksumOffset    = 72

	magic        = 0xED0CDAED
	version      = 2
	minPageBytes = 1 << 10
	maxPageBytes = 1 << 20
	// noFreeList, as the free list's page ID, means that the file stores no free list.
	noFreeList = math.MaxUint64
)

// meta holds the fields of a meta page, which describes one commit.
type meta struct {
	pageBytes   uint64
	root        uint64 // the ID of the root bucket's page
	freeList    uint64 // the ID of the free list's page
	pageCount   uint64
	transaction uint64
}

// newestMeta returns the meta page of the latest commit. It requires both meta pages to be valid, because with
// only one valid page bbolt could silently fall back to the previous commit.
func newestMeta(file io.ReaderAt, size int64) (meta, error) {
	first, err := readMeta(file, size, 0, 0)
	if err != nil {
		return meta{}, err
	}
	second, err := readMeta(file, size, 1, int64(first.pageBytes))
	if err != nil {
		return meta{}, err
	}

	if second.pageBytes != first.pageBytes {
		return meta{}, corruptf("meta page 1 has pages of %d bytes", second.pageBytes)
	}
	if second.transaction > first.transaction {
		return second, nil
	}
	return first, nil
}

// readMeta reads and checks the meta page with the given ID, which starts at offset.
func readMeta(file io.ReaderAt, size int64, id int, offset int64) (meta, error) {
	b := make([]byte, metaBytes)
	n, err := file.ReadAt(b, offset)
	isBolt := le.Uint32(b[magicOffset:]) == magic && le.Uint32(b[versionOffset:]) == version
	switch {
	case err != nil && !errors.Is(err, io.EOF):
		return meta{}, err
	case id == 0 && !isBolt:
		return meta{}, ErrForeign
	case n < metaBytes:
		return meta{}, corruptf("it ends in its header, after %d bytes", size)
	}

	sum := fnv.New64a()
	sum.Write(b[headerBytes:checksumOffset])
	if sum.Sum64() != le.Uint64(b[checksumOffset:]) {
		return meta{}, corruptf("meta page %d fails its checksum", id)
	}

	m := meta{
		pageBytes:   uint64(le.Uint32(b[pageBytesOffset:])),
		root:        le.Uint64(b[rootOffset:]),
		freeList:    le.Uint64(b[freeListOffset:]),
		pageCount:   le.Uint64(b[pageCountOffset:]),
		transaction: le.Uint64(b[transactionOffset:]),
	}
	isPowerOfTwo := bits.OnesCount64(m.pageBytes) == 1
	if m.pageBytes < minPageBytes || m.pageBytes > maxPageBytes || !isPowerOfTwo {
		return meta{}, corruptf("meta page %d has pages of %d bytes", id, m.pageBytes)
	}
	return m, nil
}
