package main

/*
#include <stdlib.h>
extern char** environ;
static char* variable(int i) { return environ ? environ[i] : NULL; }
*/
import "C"

import (
	"errors"
	"os"
	"strings"
)

// adoptEnvironment takes C's present GEMMTUNE_ variables for Go's. Go copies the environment as the
// process was started with it, and would miss what the program has set since.
func adoptEnvironment() (err error) {
	const prefix = "GEMMTUNE_"
	present := map[string]string{}
	for i := C.int(0); C.variable(i) != nil; i++ {
		if name, value, _ := strings.Cut(C.GoString(C.variable(i)), "="); strings.HasPrefix(name, prefix) {
			present[name] = value
		}
	}
	for _, entry := range os.Environ() {
		name, _, _ := strings.Cut(entry, "=")
		if _, set := present[name]; !set && strings.HasPrefix(name, prefix) {
			err = errors.Join(err, os.Unsetenv(name))
		}
	}
	for name, value := range present {
		if os.Getenv(name) != value {
			err = errors.Join(err, os.Setenv(name, value))
		}
	}
	return err
}
