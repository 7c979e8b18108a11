package preload

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/gemmtune/gemmtune/autotune"
)

// These environment variables configure the preload library, besides those that every engine reads.
const (
	// JournalVariable is the folder of a journal. Only 'tune exec' sets it.
	JournalVariable = "GEMMTUNE_PRELOAD_JOURNAL"
	// EffortVariable is the effort of any race. A decision that was made with less effort is stale.
	EffortVariable = "GEMMTUNE_PRELOAD_EFFORT"
	// ExcludeVariable is the patterns of [autotune.Options.Exclude], separated by commas.
	ExcludeVariable = "GEMMTUNE_PRELOAD_EXCLUDE"
	// MemoryVariable is the most bytes of workspace to hold on each GPU.
	MemoryVariable = "GEMMTUNE_PRELOAD_MEMORY"
)

// InvariantVariable is the engine's variable for [autotune.Options.BatchInvariant].
const InvariantVariable = "GEMMTUNE_BATCH_INVARIANT"

// defaultMemory is the default of [MemoryVariable]. The largest workspaces are a little over 512 MiB, and a stream and
// each graph need their own.
const defaultMemory = 2 << 30

// settings is what the environment asks for.
type settings struct {
	policy  autotune.Policy
	effort  autotune.Effort
	exclude []string
	memory  int
	// cuBLASLt, if not "", is used in place of the program's own library.
	cuBLASLt string
	// onHost runs a program that has no CUDA driver on the host device, so its matrices must be in host memory.
	onHost   bool
	noBorrow bool
	// invariant serves every call that it can, with batch-invariant plans. It is also set if its variable is invalid,
	// so that the calls which are then passed on are reported.
	invariant bool

	tf32Override, visibleDevices string
}

// CheckSettings returns an error if an environment has a setting that would turn the preload library off.
func CheckSettings(getenv func(string) string) error {
	_, err := readSettings(getenv)
	return err
}

// BatchInvariant reports whether an environment asks for batch invariance.
func BatchInvariant(getenv func(string) string) (bool, error) {
	invariant, err := strconv.ParseBool(cmp.Or(getenv(InvariantVariable), "0"))
	if err != nil {
		return false, fmt.Errorf("%s is %q, which is neither 0 nor 1", InvariantVariable, getenv(InvariantVariable))
	}
	return invariant, nil
}

func readSettings(getenv func(string) string) (settings, error) {
	s := settings{
		policy:         autotune.Policy(cmp.Or(getenv("GEMMTUNE_ON_MISS"), string(autotune.Untimed))),
		exclude:        strings.FieldsFunc(getenv(ExcludeVariable), func(r rune) bool { return r == ',' }),
		cuBLASLt:       getenv("GEMMTUNE_CUBLASLT"),
		onHost:         getenv("GEMMTUNE_DEVICE") == "host",
		tf32Override:   getenv("NVIDIA_TF32_OVERRIDE"),
		visibleDevices: getenv("CUDA_VISIBLE_DEVICES"),
	}

	invariant, err := BatchInvariant(getenv)
	s.invariant = invariant || err != nil
	if err != nil {
		return s, err
	}
	if !slices.Contains([]autotune.Policy{autotune.Untimed, autotune.Background, autotune.TuneNow, autotune.Fail}, s.policy) {
		return s, fmt.Errorf("the policy %q is none of untimed, background, tune and fail", s.policy)
	}
	for _, pattern := range s.exclude {
		if _, err := path.Match(pattern, ""); err != nil {
			return s, fmt.Errorf("the exclude pattern %q is malformed", pattern)
		}
	}
	s.noBorrow, _ = strconv.ParseBool(getenv("GEMMTUNE_NO_BORROW")) // the engine reports a bad value
	s.effort, err = autotune.ParseEffort(cmp.Or(getenv(EffortVariable), autotune.Normal.String()))
	if err != nil {
		return s, fmt.Errorf("%s: %w", EffortVariable, err)
	}
	s.memory, err = strconv.Atoi(cmp.Or(getenv(MemoryVariable), strconv.Itoa(defaultMemory)))
	if err != nil || s.memory < 1 {
		return s, fmt.Errorf("the memory limit %q (%s) is not a positive number of bytes", getenv(MemoryVariable), MemoryVariable)
	}
	return s, nil
}

// mayRace reports whether the policy tunes while the program runs.
func (s settings) mayRace() bool {
	return s.policy == autotune.TuneNow || s.policy == autotune.Background
}

// options returns the options of an engine on a device, for a program that has loaded the given cuBLASLt.
func (s settings) options(address, programsCuBLASLt string) autotune.Options {
	o := autotune.Options{
		Device:   address,
		OnMiss:   s.policy,
		Effort:   s.effort,
		Exclude:  s.exclude,
		CuBLASLt: cmp.Or(s.cuBLASLt, programsCuBLASLt),

		BatchInvariant: s.invariant,
	}
	if s.policy == autotune.Untimed && !s.invariant {
		o.OnMiss = autotune.Fail // the program's own call is the untimed default, so the engine need not build one
	}
	return o
}
