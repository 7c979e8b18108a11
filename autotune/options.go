package autotune

import (
	"cmp"
	"fmt"
	"math"
	"os"
	"path"
	"path/filepath"
	"time"

	"github.com/rs/zerolog"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/candidates/realign"
)

const (
	// InMemory is the [Options.DB] that keeps decisions for the engine's life only.
	InMemory = ":memory:"
	// Off is the [Options.CuBLASLt] that leaves that library out.
	Off = "off"
	// NoWorkspace is the [Options.MaxWorkspace] that allows none.
	NoWorkspace = -1
)

// Options configure an engine. The zero value suits most programs.
type Options struct {
	// Device is "cuda:N" or "host". It defaults to $GEMMTUNE_DEVICE, and then to "cuda:0".
	Device string
	// DB is the database's file, or [InMemory]. It defaults to [DefaultDB].
	DB string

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

	// Logger receives warnings, and each race at debug level. Nil logs nothing.
	Logger *zerolog.Logger
}

// DefaultDB returns $GEMMTUNE_DB, or else a file under [os.UserCacheDir].
func DefaultDB() (string, error) {
	if path := os.Getenv("GEMMTUNE_DB"); path != "" {
		return path, nil
	}
	dir, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("there is no place for the database, so set GEMMTUNE_DB: %w", err)
	}
	return filepath.Join(dir, "gemmtune", "decisions.db"), nil
}

// resolve checks the options, and fills in those that the environment gives.
func (o Options) resolve() (Options, error) {
	o.Device = cmp.Or(o.Device, os.Getenv("GEMMTUNE_DEVICE"), "cuda:0")
	o.CuBLASLt = cmp.Or(o.CuBLASLt, os.Getenv("GEMMTUNE_CUBLASLT"))
	o.Logger = cmp.Or(o.Logger, new(zerolog.Nop()))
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

func invalidOptions(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrInvalidOptions, fmt.Sprintf(format, args...))
}

func (o Options) maxWorkspace() int { return max(cmp.Or(o.MaxWorkspace, math.MaxInt), 0) }

// excludedBy returns the first pattern that excludes an entrant, or "".
func (o Options) excludedBy(e cache.Entrant) string {
	if e.Family == "realign" {
		var inner cache.Entrant
		inner.Family, inner.Name = realign.Inner(e.Name)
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

func (o Options) openCache() (*cache.Cache, error) {
	path := o.DB
	if path == "" {
		var err error
		if path, err = DefaultDB(); err != nil {
			o.Logger.Warn().Err(err).Msg("decisions will not be kept")
			path = InMemory
		}
	}
	if path == InMemory {
		return cache.InMemory(), nil
	}
	return cache.Open(path)
}
