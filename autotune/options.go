package autotune

import (
	"cmp"
	"fmt"
	"io/fs"
	"math"
	"path"
	"path/filepath"
	"slices"
	"time"

	"github.com/rs/zerolog"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/internal/candidates/roster"
)

const (
	// InMemory is the [Options.DB] that keeps decisions for the engine's life only.
	InMemory = ":memory:"
	// Off is the [Options.CuBLASLt] that leaves that library out, and the [Options.MissFile] that records nothing.
	Off = "off"
	// NoWorkspace is the [Options.MaxWorkspace] that allows none.
	NoWorkspace = -1
)

// Options configure an engine. The zero value suits most programs.
type Options struct {
	// Device is "cuda:N" or "host". It defaults to $GEMMTUNE_DEVICE, and then to "cuda:0".
	Device string

	// DB is the file of the database that the engine looks in first and writes to, or [InMemory].
	// It defaults to [DefaultDB].
	DB string
	// ReadOnly are more databases, or folders of them, to look in next. If it is nil, it is $GEMMTUNE_READ_ONLY,
	// a list like $PATH. Then come the ".db" and ".jsonl" files in ReadOnlyFS, in the order of their paths.
	ReadOnly   []string
	ReadOnlyFS []fs.FS
	// NoShipped leaves out the databases embedded in this module, which come last. So does $GEMMTUNE_NO_SHIPPED=1.
	NoShipped bool
	// Aliases lets one model of GPU use the decisions of another with its compute capability, where it has none
	// of its own. Each is a model, or its name. It defaults to $GEMMTUNE_ALIASES, as "this=that,this=that".
	Aliases map[string]string

	// OnMiss defaults to $GEMMTUNE_ON_MISS, and then to [TuneNow], or to [Untimed] if the engine is frozen.
	OnMiss Policy
	// Frozen never times, writes no database and reads each only once, so that the same files and libraries give
	// the same bits on every restart. So does $GEMMTUNE_FROZEN=1.
	Frozen bool
	// NoBorrow gives each shape only a decision of its own. So does $GEMMTUNE_NO_BORROW=1.
	NoBorrow bool
	// MissFile is a CSV file to which misses are added, for "tune run" to read, or [Off].
	// It defaults to $GEMMTUNE_MISS_FILE, and then to none.
	MissFile string
	// MaxPlans bounds those that the engine remembers, and defaults to 8192. A shape that is not canonical counts
	// twice. A plan that it forgets works for as long as a caller holds it, and is made again when it is dispatched.
	MaxPlans int

	// CuBLASLt is that library's file or folder, or [Off]. It defaults to $GEMMTUNE_CUBLASLT, and then
	// to a search of the usual places. If only a search fails, the engine warns and goes on without it.
	CuBLASLt string
	// RequireCuBLASLt makes [Open] fail where the engine would go on without it.
	RequireCuBLASLt bool

	// AllTiers also loads the CUTLASS kernels meant for older GPUs, so that they can be checked on this
	// one. The driver has to compile them, which takes a minute or so the first time.
	AllTiers bool

	// Families are the caller's own candidates, which race beside the built-in ones. One may run plans
	// that exist already, but must not start a race.
	Families []candidates.Family
	// Exclude holds patterns, as for [path.Match]. A candidate is left out if one matches its family,
	// its name, or "family/name", and so is a realigning one that wraps it. "*_pdl" turns off
	// programmatic dependent launch in our own kernels.
	Exclude []string

	// MaxWorkspace, if not zero, leaves out the candidates that need more bytes of workspace.
	MaxWorkspace int
	// MemoryLimit, if not zero, bounds the bytes that the device's allocator reserves, for buffers,
	// workspaces and a race's scratch together.
	MemoryLimit int

	// Effort is how carefully a race measures.
	Effort Effort
	// Budget, if not zero, ends a race after that long, plus about one launch. The best candidate
	// so far wins. Time spent waiting for another race does not count.
	Budget time.Duration
	// Force races each shape once, whatever the database holds.
	Force bool
	// WarmCache times launches on the same operands, and so from a warm L2.
	WarmCache bool
	// BackToBack times launches with no other kernel between them.
	BackToBack bool

	// Logger receives warnings, and each race at debug level. If it is nil, they go to the standard error,
	// as JSON, when $GEMMTUNE_LOG is "warn" or "debug", and otherwise nowhere.
	Logger *zerolog.Logger
}

// resolve checks the options, and fills in those that the environment gives.
func (o Options) resolve() (Options, error) {
	if err := o.fillFromEnvironment(); err != nil {
		return o, err
	}
	if err := o.resolvePolicy(); err != nil {
		return o, err
	}
	o.Exclude = append([]string(nil), o.Exclude...)
	if _, known := efforts[o.Effort]; !known {
		return o, invalidOptions("Effort is %d, which is none of Quick, Normal and Exhaustive", o.Effort)
	}
	if o.Budget < 0 {
		return o, invalidOptions("the budget is %v, which is negative", o.Budget)
	}
	if o.MaxWorkspace < NoWorkspace || o.MemoryLimit < 0 {
		return o, invalidOptions("MaxWorkspace is %d and MemoryLimit %d, and one is negative", o.MaxWorkspace, o.MemoryLimit)
	}
	for _, pattern := range o.Exclude {
		if _, err := path.Match(pattern, ""); err != nil {
			return o, invalidOptions("the exclude pattern %q is malformed", pattern)
		}
	}
	return o, nil
}

func (o *Options) resolvePolicy() (err error) {
	if o.OnMiss = cmp.Or(o.OnMiss, map[bool]Policy{false: TuneNow, true: Untimed}[o.Frozen]); o.MissFile == Off {
		o.MissFile = ""
	}
	switch {
	case !slices.Contains([]Policy{TuneNow, Untimed, Fail}, o.OnMiss):
		return invalidOptions("the policy %q is none of tune, untimed and fail", o.OnMiss)
	case o.Frozen && o.OnMiss == TuneNow:
		return invalidOptions("a frozen engine cannot tune (is GEMMTUNE_FROZEN set?)")
	case o.Force && o.OnMiss != TuneNow:
		return invalidOptions("Force races each shape, and the policy %q never does", o.OnMiss)
	case o.MaxPlans < 0:
		return invalidOptions("MaxPlans is %d, which is negative", o.MaxPlans)
	case slices.Contains(o.ReadOnlyFS, nil):
		return invalidOptions("one of ReadOnlyFS is nil")
	case o.MissFile != "":
		o.MissFile, err = filepath.Abs(o.MissFile) // the process may change directory
	}
	return err
}

func invalidOptions(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrInvalidOptions, fmt.Sprintf(format, args...))
}

func (o Options) maxWorkspace() int { return max(cmp.Or(o.MaxWorkspace, math.MaxInt), 0) }

// excludedBy returns the first pattern that excludes an entrant, or "".
func (o Options) excludedBy(e cache.Entrant) string {
	if inner, wraps := roster.Inner(e); wraps {
		if pattern := o.excludedBy(inner); pattern != "" {
			return pattern
		}
	}
	for _, pattern := range o.Exclude {
		for _, name := range []string{e.Family, cmp.Or(e.Name, e.Family), e.FullName()} {
			if matched, _ := path.Match(pattern, name); matched { // resolve has checked the pattern
				return pattern
			}
		}
	}
	return ""
}
