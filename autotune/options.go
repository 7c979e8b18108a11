package autotune

import (
	"fmt"
	"io/fs"
	"math"
	"path"
	"path/filepath"
	"slices"
	"time"

	"github.com/rs/zerolog"

	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/device"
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
	// ReadOnly are more databases, or folders of them, to look in next. If it is nil, it defaults to
	// $GEMMTUNE_READ_ONLY, which is a list like $PATH.
	ReadOnly []string
	// ReadOnlyFS holds databases to look in after those: its ".db" and ".jsonl" files, in the order of their paths.
	ReadOnlyFS []fs.FS
	// NoShipped leaves out the databases embedded in this module, which are searched last.
	// $GEMMTUNE_NO_SHIPPED=1 sets it too.
	NoShipped bool
	// Aliases maps a model of GPU to another with the same compute capability, whose decisions it may use where it
	// has none of its own. Each key and value is a full model, or only its name. It defaults to
	// $GEMMTUNE_ALIASES, which has the form "this=that,this=that".
	Aliases map[string]string

	// OnMiss defaults to $GEMMTUNE_ON_MISS, and then to [TuneNow], or to [Untimed] if the engine is frozen.
	OnMiss Policy
	// Frozen makes the engine time nothing, write no database, and read each database only once. The same files
	// and libraries then give the same bits on every restart. $GEMMTUNE_FROZEN=1 sets it too.
	Frozen bool
	// NoBorrow gives each shape only a decision of its own. $GEMMTUNE_NO_BORROW=1 sets it too.
	NoBorrow bool
	// BatchInvariant makes the bits of a row of C independent of the other rows, of M and of what has been tuned.
	// A run that cannot keep those bits returns [ErrNotInvariant]. The engine's decisions are stored apart from
	// ordinary ones. $GEMMTUNE_BATCH_INVARIANT=1 sets it too.
	BatchInvariant bool
	// MissFile is a CSV file to which misses are added, for "tune run" to read, or [Off].
	// It defaults to $GEMMTUNE_MISS_FILE, and then to none.
	MissFile string
	// MaxPlans is the most plans that the engine keeps in memory, and defaults to 8192. A shape that is not
	// canonical counts twice. A plan that the engine has forgotten works for as long as a caller holds it, and the
	// next dispatch of its shape makes a new one.
	MaxPlans int

	// CuBLASLt is that library's file or folder, or [Off]. It defaults to $GEMMTUNE_CUBLASLT, and then
	// to a search of the usual places. If that search fails, the engine warns and goes on without it.
	CuBLASLt string
	// RequireCuBLASLt makes [Open] fail if cuBLASLt cannot be loaded.
	RequireCuBLASLt bool

	// AllTiers also loads the CUTLASS kernels meant for older GPUs, so that they can be checked on this
	// one. The driver has to compile them, which takes a minute or so the first time.
	AllTiers bool

	// Families are the caller's own candidates, which race beside the built-in ones. Such a candidate may run
	// plans that exist already, but must not start a race.
	Families []candidates.Family
	// Exclude holds patterns, as for [path.Match]. A candidate is left out if a pattern matches its family, its
	// name, or "family/name". A candidate that wraps such a candidate is left out too. The pattern
	// "*_pdl" turns off programmatic dependent launch in our own kernels.
	Exclude []string

	// MaxWorkspace, if not zero, leaves out the candidates that need more bytes of workspace.
	MaxWorkspace int
	// MemoryLimit, if not zero, bounds the bytes that the device's allocator reserves, for buffers,
	// workspaces and a race's scratch together.
	MemoryLimit int

	// Effort is how carefully a race measures.
	Effort Effort
	// Budget, if not zero, ends a race after that long, plus about one launch. The best candidate
	// so far wins. Time spent waiting for another race does not count. A race in the background has no budget.
	Budget time.Duration
	// Force races each shape once, whatever the database holds.
	Force bool
	// WarmCache times launches on the same operands, and so from a warm L2.
	WarmCache bool
	// BackToBack times launches with no other kernel between them.
	BackToBack bool
	// TimeGraphs also times each race's finalists as replays of CUDA graphs, and lets none win that loses to the
	// default in either way. A decision that lacks those times is raced again, briefly.
	//
	// While a race captures a graph, any other thread's cudaDeviceSynchronize fails. So set this only if nothing else
	// in the process uses CUDA during a race, as in the tune command or at a server's start-up.
	TimeGraphs bool

	// Logger receives warnings, and each race at debug level. If it is nil, nothing is logged unless
	// $GEMMTUNE_LOG is "warn" or "debug", which writes JSON to the standard error.
	Logger *zerolog.Logger
}

// resolve returns the options with the environment's values and the defaults filled in, if they make sense.
func (o Options) resolve() (Options, error) {
	if err := o.fillFromEnvironment(); err != nil {
		return o, err
	}
	switch {
	case o.OnMiss != "":
	case o.Frozen:
		o.OnMiss = Untimed
	default:
		o.OnMiss = TuneNow
	}
	o.Exclude = slices.Clone(o.Exclude)
	if err := o.validate(); err != nil {
		return o, err
	}

	if o.MissFile == "" || o.MissFile == Off {
		o.MissFile = ""
		return o, nil
	}
	var err error
	o.MissFile, err = filepath.Abs(o.MissFile) // the process may change directory
	return o, err
}

func (o Options) validate() error {
	_, knownEffort := efforts[o.Effort]
	switch {
	case !slices.Contains([]Policy{TuneNow, Background, Untimed, Fail}, o.OnMiss):
		return invalidOptions("the policy %q is none of tune, background, untimed and fail", o.OnMiss)
	case o.Frozen && o.OnMiss.tunes():
		return invalidOptions("a frozen engine cannot tune (is GEMMTUNE_FROZEN set?)")
	case o.OnMiss == Background && (o.Force || o.TimeGraphs):
		return invalidOptions("Force and TimeGraphs need the policy %q, and not %q", TuneNow, Background)
	case o.Force && o.OnMiss != TuneNow:
		return invalidOptions("Force races each shape, and the policy %q never does", o.OnMiss)
	case o.MaxPlans < 0:
		return invalidOptions("MaxPlans is %d, which is negative", o.MaxPlans)
	case slices.Contains(o.ReadOnlyFS, nil):
		return invalidOptions("one of ReadOnlyFS is nil")
	case slices.Contains(o.Families, nil):
		return invalidOptions("Families[%d] is nil", slices.Index(o.Families, nil))
	case !knownEffort:
		return invalidOptions("Effort is %d, which is none of Quick, Normal and Exhaustive", o.Effort)
	case o.Budget < 0:
		return invalidOptions("the budget is %v, which is negative", o.Budget)
	case o.MaxWorkspace < NoWorkspace || o.MemoryLimit < 0:
		return invalidOptions("MaxWorkspace is %d and MemoryLimit %d, and one is negative", o.MaxWorkspace, o.MemoryLimit)
	case o.RequireCuBLASLt && (o.Device == device.Host || o.CuBLASLt == Off):
		return invalidOptions("cuBLASLt is required, but it is off or the device is the host")
	case o.AllTiers && o.Device == device.Host:
		return fmt.Errorf("%w: the host runs no tier of GPU kernels", device.ErrUnsupported)
	}
	for _, pattern := range o.Exclude {
		if _, err := path.Match(pattern, ""); err != nil {
			return invalidOptions("the exclude pattern %q is malformed", pattern)
		}
	}
	return nil
}

func invalidOptions(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrInvalidOptions, fmt.Sprintf(format, args...))
}

// maxWorkspace returns MaxWorkspace as a plain number of bytes.
func (o Options) maxWorkspace() int {
	switch o.MaxWorkspace {
	case 0:
		return math.MaxInt
	case NoWorkspace:
		return 0
	default:
		return o.MaxWorkspace
	}
}
