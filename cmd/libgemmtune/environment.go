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

// syncEnvironment makes Go's GEMMTUNE_ variables match the C program's current environment. Go keeps its own copy
// of the environment from when the process started, and does not see the program's later calls to setenv.
func syncEnvironment() (err error) {
	const prefix = "GEMMTUNE_"
	current := map[string]string{}
	for i := C.int(0); C.environ_entry(i) != nil; i++ {
		entry := C.GoString(C.environ_entry(i))
		name, value, _ := strings.Cut(entry, "=")
		if strings.HasPrefix(name, prefix) {
			current[name] = value
		}
	}

	for _, entry := range os.Environ() {
		name, _, _ := strings.Cut(entry, "=")
		if _, set := current[name]; !set && strings.HasPrefix(name, prefix) {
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
