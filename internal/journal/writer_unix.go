//go:build unix

package journal

import (
	"encoding/json"
	"errors"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// pageBytes is how much the file of counters grows at a time. It is a multiple of every system's page size.
const pageBytes = 64 << 10

// Writer adds one process's files to a journal. It is safe for concurrent use.
//
// It keeps no file open, because the program may close descriptors that it does not know, and then reuse them.
type Writer struct {
	base string // the path of the files, without their suffixes

	mu       sync.Mutex
	counters map[Entry]*atomic.Uint64
	unused   []atomic.Uint64 // the rest of the last page
	// failure stops all further writes, because a torn line would shift every later one off its counter.
	failure error
}

// NewWriter starts this process's part of the journal in a folder.
func NewWriter(folder string) (*Writer, error) {
	file, err := os.CreateTemp(folder, "*"+countsSuffix)
	if err != nil {
		return nil, err
	}
	w := &Writer{base: strings.TrimSuffix(file.Name(), countsSuffix), counters: map[Entry]*atomic.Uint64{}}
	return w, file.Close()
}

// Counter returns the counter of a kind of call. It lies outside Go's heap and is never freed, so C code may keep it.
func (w *Writer) Counter(entry Entry) (*atomic.Uint64, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if counter := w.counters[entry]; counter != nil {
		return counter, nil
	}
	if w.failure == nil {
		w.failure = w.add(entry)
	}
	return w.counters[entry], w.failure
}

func (w *Writer) add(entry Entry) error {
	if len(w.unused) == 0 {
		if err := w.mapNewPage(); err != nil {
			return err
		}
	}
	line, err := json.Marshal(entry)
	if err != nil {
		return err
	}
	file, err := os.OpenFile(w.base+entriesSuffix, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(append(line, '\n'))
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}

	w.counters[entry] = &w.unused[0]
	w.unused = w.unused[1:]
	return nil
}

func (w *Writer) mapNewPage() error {
	file, err := os.OpenFile(w.base+countsSuffix, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer file.Close()

	// Writing the zeros reserves their space. With a sparse file, a full disk would kill the program with SIGBUS.
	offset := int64(len(w.counters) * counterBytes)
	if _, err := file.WriteAt(make([]byte, pageBytes), offset); err != nil {
		return err
	}
	page, err := unix.Mmap(int(file.Fd()), offset, pageBytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return err
	}
	w.unused = unsafe.Slice((*atomic.Uint64)(unsafe.Pointer(&page[0])), pageBytes/counterBytes)
	return nil
}
