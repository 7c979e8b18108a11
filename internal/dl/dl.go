// Package dl opens shared libraries and calls their functions, without cgo.
package dl

import (
	"fmt"
	"unsafe"

	"github.com/ebitengine/purego"
)

// Library is an open shared library. It is never closed: NVIDIA's libraries run threads and exit
// handlers that would outlive their code.
type Library struct {
	Name   string
	handle uintptr
}

// Open loads a library by path, or by name from the loader's search path.
func Open(name string) (*Library, error) {
	handle, err := open(name)
	if err != nil {
		return nil, err
	}
	return &Library{name, handle}, nil
}

// Func is a C function whose arguments and result are all integers or pointers.
type Func struct {
	Name string
	addr uintptr
}

// Table collects the functions to bind in one library.
type Table []*Func

// Func adds a function to the table, and returns it.
func (t *Table) Func(name string) *Func {
	*t = append(*t, &Func{Name: name})
	return (*t)[len(*t)-1]
}

// Bind finds each function in the library by its Name.
func (l *Library) Bind(funcs ...*Func) error {
	for _, f := range funcs {
		addr, err := lookup(l.handle, f.Name)
		if err != nil {
			return fmt.Errorf("%s has no function %s", l.Name, f.Name)
		}
		f.addr = addr
	}
	return nil
}

// Call calls the function. A pointer must be converted to uintptr in the argument list itself,
// which keeps its target alive and in place until the call returns.
//
//go:uintptrescapes
func (f *Func) Call(args ...uintptr) uintptr {
	result, _, _ := purego.SyscallN(f.addr, args...)
	return result
}

// Callback returns a C function of one pointer that calls f. Only a fixed number can ever be made.
func Callback(f func(uintptr)) uintptr {
	return purego.NewCallback(func(arg uintptr) uintptr { f(arg); return 0 }) // Windows needs a result
}

// Pointer turns the address of memory that C owns into a pointer.
func Pointer[T any](addr uintptr) *T { return *(**T)(unsafe.Pointer(&addr)) }

// String copies a NUL-terminated string that C owns.
func String(addr uintptr) string {
	var text []byte
	for ; addr != 0 && *Pointer[byte](addr) != 0; addr++ {
		text = append(text, *Pointer[byte](addr))
	}
	return string(text)
}

// CString returns a NUL-terminated copy of s.
func CString(s string) unsafe.Pointer { return unsafe.Pointer(unsafe.StringData(s + "\x00")) }
