package device

import "github.com/gemmtune/gemmtune/internal/backend"

func RuntimeOf(dev Device) backend.Runtime[Buffer, *Stream, Access] { return runtime{dev.Memory()} }
