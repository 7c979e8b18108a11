package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/gemmtune/gemmtune/internal/kernels"
	"github.com/gemmtune/gemmtune/sm"
)

// inspectors are the conda-forge packages that read compiled code.
var inspectors = []string{"cuda-cuobjdump=12.9.82", "cuda-nvdisasm=12.9.88"}

// maxSpill is the bytes of stack that a thread may have. A few words of bookkeeping cost nothing,
// but more means that accumulators or fragments have spilled out of the registers.
const maxSpill = 128

// pdlWait is what griddepcontrol.wait compiles to.
const pdlWait = "ACQBULK"

// endsWGMMAGroup is the operand that marks the last WGMMA of a group.
const endsWGMMAGroup = "gsb0"

var (
	archLine      = regexp.MustCompile(`^arch = (\w+)`)
	functionLine  = regexp.MustCompile(`^\s*Function (?:: )?(\w+)`)
	resourcesLine = regexp.MustCompile(`STACK:(\d+) SHARED:(\d+) LOCAL:(\d+)`)
	wgmma         = regexp.MustCompile(`\b[HQ]GMMA\..*`)
	tensorCores   = regexp.MustCompile(`\b(H|[HQ]G)MMA\.`)
)

// listing is cuobjdump's report on an object file.
type listing struct {
	functions []*function
	ptx       []string // the architectures that have PTX
}

// function is the machine code of one kernel for one architecture.
type function struct {
	arch, name    string
	spill, shared int
	code          strings.Builder
}

func (t toolchain) inspect(object string) (listing, error) {
	bin := filepath.Join(t.prefix, "bin")
	cmd := exec.Command(filepath.Join(bin, "cuobjdump"), "--dump-resource-usage", "--dump-sass", object)
	cmd.Env = append(os.Environ(), "PATH="+bin) // where cuobjdump finds nvdisasm
	cmd.Stderr = os.Stderr
	text, err := cmd.Output()
	if err != nil {
		return listing{}, fmt.Errorf("cuobjdump: %w", err)
	}
	return parseListing(string(text)), nil
}

func parseListing(text string) (l listing) {
	var arch string
	var isPTX bool
	current := &function{}
	for line := range strings.Lines(text) {
		if strings.HasPrefix(strings.TrimSpace(line), "/*") {
			current.code.WriteString(line)
		} else if strings.HasPrefix(line, "Fatbin ") {
			isPTX = strings.Contains(line, "ptx")
		} else if m := archLine.FindStringSubmatch(line); m != nil {
			arch = m[1]
			if isPTX {
				l.ptx = append(l.ptx, arch)
			}
		} else if m := functionLine.FindStringSubmatch(line); m != nil {
			current = l.function(arch, m[1])
		} else if m := resourcesLine.FindStringSubmatch(line); m != nil {
			number := func(i int) int { n, _ := strconv.Atoi(m[i]); return n } // the pattern admits only digits
			stack, shared, local := number(1), number(2), number(3)
			current.spill = stack + local
			current.shared = shared
		}
	}
	return l
}

// function returns an entry of the listing, adding it if need be.
func (l *listing) function(arch, name string) *function {
	for _, f := range l.functions {
		if f.arch == arch && f.name == name {
			return f
		}
	}
	l.functions = append(l.functions, &function{arch: arch, name: name})
	return l.functions[len(l.functions)-1]
}

// gemms returns a unit's GEMM kernels for an architecture.
func (l listing) gemms(arch string, unit kernels.Unit) []*function {
	return slices.DeleteFunc(slices.Clone(l.functions), func(f *function) bool {
		return f.arch != arch || !strings.Contains(f.name, unit.Expect.Symbol)
	})
}

// sharedBytes returns the static shared memory of each of a unit's GEMM kernels, by symbol.
func (l listing) sharedBytes(unit kernels.Unit) map[string]int {
	bytes := map[string]int{}
	for _, f := range l.gemms(l.functions[0].arch, unit) {
		bytes[f.name] = f.shared
	}
	return bytes
}

func (t toolchain) verify(object string, r kernels.Recipe, unit kernels.Unit) error {
	if unit.Expect.Kernels == 0 {
		return nil
	}
	l, err := t.inspect(object)
	if err == nil {
		err = l.verify(r, unit)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", unit.Name, err)
	}
	return nil
}

// leastMultiplies returns how many multiply instructions prove that a kernel has a main loop.
// An epilogue has FFMAs too: one for each of a thread's accumulators, of which there are at most 128.
func leastMultiplies(unit kernels.Unit) int {
	if strings.HasPrefix(unit.Expect.Instruction, "FFMA") {
		return 129
	}
	return 1
}

// isSerialized reports whether code has WGMMA instructions, and each of them ends a group that is then waited for.
func isSerialized(code string) bool {
	all := wgmma.FindAllString(code, -1)
	return len(all) > 0 && !slices.ContainsFunc(all, func(line string) bool { return !strings.Contains(line, endsWGMMAGroup) })
}

func hasPDL(arch string) bool {
	capability, err := sm.Parse(arch)
	return err == nil && capability.AtLeast(9, 0)
}

// verify returns an error unless the compiler made what was meant. For the wrong architecture,
// CUTLASS compiles without complaint to a kernel that does nothing.
func (l listing) verify(r kernels.Recipe, unit kernels.Unit) (err error) {
	fault := func(format string, args ...any) { err = errors.Join(err, fmt.Errorf(format, args...)) }
	if got := strings.Join(l.ptx, " "); got != r.PTX {
		fault("it has PTX for %q, not %q", got, r.PTX)
	}
	instruction := regexp.MustCompile(unit.Expect.Instruction)
	for _, arch := range r.Archs {
		gemms := l.gemms(arch, unit)
		if len(gemms) != unit.Expect.Kernels {
			fault("it has %d kernels for %s, not %d", len(gemms), arch, unit.Expect.Kernels)
		}
		for _, f := range gemms {
			code := f.code.String()
			multiplies := len(instruction.FindAllStringIndex(code, -1))
			hasOtherMMA := tensorCores.MatchString(instruction.ReplaceAllString(code, ""))
			if multiplies < leastMultiplies(unit) || hasOtherMMA {
				fault("%s for %s does not multiply with %s alone", f.name, arch, unit.Expect.Instruction)
			}
			if unit.Expect.PDL && hasPDL(arch) && !strings.Contains(code, pdlWait) {
				fault("%s for %s does not wait for the kernel before it", f.name, arch)
			}
			if isSerialized(code) {
				fault("%s for %s waits after each WGMMA, because ptxas has serialized them", f.name, arch)
			}
			if f.spill > maxSpill {
				fault("%s for %s spills %d bytes", f.name, arch, f.spill)
			}
		}
	}
	return err
}
