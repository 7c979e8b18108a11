package job

import (
	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/gemm"
)

// A worker reads requests, as JSON, from its standard input, and stops at its end. It writes each message
// as this mark, JSON and a newline. All else that it writes is a log: cuBLASLt's goes to standard output.
const mark = "\x1e"

// request asks a worker to decide one shape.
type request struct {
	Shape string
	Fatal map[string]string // as in [race.Watch]
}

// message is what a worker says. Its first is ready or failed, and each request gets turns and then one other.
type message struct {
	Kind   kind
	Text   string `json:",omitempty"`
	Result Result `json:",omitzero"`
}

type kind string

const (
	ready   kind = "ready"   // Text is the device's model
	turn    kind = "turn"    // Text is the candidate that runs next, or none
	done    kind = "done"    // with a Result
	lost    kind = "lost"    // Text is how the device failed
	failed  kind = "failed"  // Text is why no worker can go on
	misused kind = "misused" // the same, by a mistake in the worker's arguments
)

// Result is what came of one shape on one model of device.
type Result struct {
	Shape gemm.Shape `json:"-"`
	// Failure, if not empty, is why the shape has no plan. Unsettled is why its plan was not stored.
	Failure, Unsettled string
	Source             string
	Device, Variant    string
	Winner, Default    cache.Entrant
	Families           map[string]string
}
