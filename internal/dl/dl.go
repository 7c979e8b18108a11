// Package dl opens shared libraries and calls their functions, without cgo.
package dl

import (
	"fmt"
	"unsafe"

	"github.com/ebitengine/purego"
)

// Library is an open shared library. It is never unloaded, because NVIDIA's libraries start threads and register
// exit handlers that would outlive the library's code.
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
	return &Library{Name: name, handle: handle}, nil
}

// Func is a C function whose arguments and result are all integers or pointers.
type Func struct {
	Name string
	addr uintptr
}

// Table collects the functions to bind in one library.
type Table []*Func

// Func adds the named function to the table and returns it. The function can be called once it has been bound
// by [Library.Bind].
func (t *Table) Func(name string) *Func {
	f := &Func{Name: name}
	*t = append(*t, f)
	return f
}

// Bind looks up each function in the library by its Name. It stops at the first function that is missing.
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

// Call calls the function and returns its result. A pointer must be converted to uintptr in the argument list
// itself, because only that keeps its target alive and in place until the call returns.
//
//go:uintptrescapes
func (f *Func) Call(args ...uintptr) uintptr {
	result, _, _ := purego.SyscallN(f.addr, args...)
	return result
}

// Callback returns a C function pointer that calls f with its single pointer argument. A process can create only
// a fixed number of callbacks, and they are never freed.
func Callback(f func(uintptr)) uintptr {
	return purego.NewCallback(func(arg uintptr) uintptr {
		f(arg)
		return 0 // Windows requires a callback to return a result
	})
}

// Pointer converts the address of memory that C owns to a Go pointer.
func Pointer[T any](addr uintptr) *T { return *(**T)(unsafe.Pointer(&addr)) }

// String returns a copy of the NUL-terminated C string at addr, or "" if addr is zero.
func String(addr uintptr) string {
	var text []byte
	for ; addr != 0 && *Pointer[byte](addr) != 0; addr++ {
		text = append(text, *Pointer[byte](addr))
	}
	return string(text)
}

// CString returns a NUL-terminated copy of s.
func CString(s string) unsafe.Pointer { return unsafe.Pointer(unsafe.StringData(s + "\x00")) }
