package main

/*
#include <stdlib.h>
extern char** environ;
static char* environ_entry(int i) { return environ ? environ[i] : NULL; }
*/
import "C"

import (
	"errors"
	"os"
	"strings"
)

// syncEnvironment makes Go's environment match the C program's current one. Go keeps its own copy from when the process
// started. It does not see later calls to setenv, and a program that sets its title may have overwritten the original.
func syncEnvironment() (err error) {
	current := map[string]string{}
	for i := C.int(0); C.environ_entry(i) != nil; i++ {
		entry := C.GoString(C.environ_entry(i))
		name, value, isVariable := strings.Cut(entry, "=")
		if _, repeated := current[name]; isVariable && name != "" && !repeated {
			current[name] = value
		}
	}

	for _, entry := range os.Environ() {
		name, _, _ := strings.Cut(entry, "=")
		if _, set := current[name]; !set && name != "" {
			err = errors.Join(err, os.Unsetenv(name))
		}
	}

	for name, value := range current {
		if os.Getenv(name) != value {
			err = errors.Join(err, os.Setenv(name, value))
		}
	}
	return err
}
