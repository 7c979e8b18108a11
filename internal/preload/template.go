package preload

import (
	"encoding/binary"
	"slices"

	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/internal/candidates/registry"
	"github.com/gemmtune/gemmtune/internal/dryrun"
	"github.com/gemmtune/gemmtune/internal/operand"
)

// Template is a kernel's launch with gaps for the operands' addresses. The shim fills them in and calls the driver
// itself, which saves the several microseconds of a trip through Go.
//
// It holds for an eager call with an alpha of 1, a beta of 0, addresses that are multiples of [TemplateAlignment], and
// no input within the output's range. It has no gap for a residual, which is not read when beta is 0.
type Template struct {
	dryrun.Launch
	Gaps []Gap
	// Bytes is the size of each of the call's operands.
	Bytes [operand.Count]int
}

// Gap is the place of an address in the kernel's parameter.
type Gap struct {
	Offset int // in bytes
	// Operand is an index of [operand.Table]. It names the call's own operand, before any swap of A and B.
	Operand int
}

// TemplateAlignment is the alignment of the operands that a [Template] needs, in bytes.
const TemplateAlignment = 16

const addressBytes = 8

// addresses has one address for each of a call's operands.
type addresses [operand.Count]uintptr

// probes are two sets of made-up addresses, far enough apart for operands of any size. The first is no more aligned
// than a template needs, and the second is as aligned as can be.
var probes = func() (sets [2]addresses) {
	const spacing = 1 << 40
	for i := range operand.Count {
		sets[0][i] = uintptr(1+i)*spacing + TemplateAlignment
		sets[1][i] = uintptr(1+operand.Count+i) * spacing
	}
	return sets
}()

// newTemplate returns the template of a route whose calls are served, or nil if its plan cannot have one.
func (route *Route) newTemplate() *Template {
	gpu, isGPU := route.engine.streams.(*gpuStreams)
	if !isGPU || route.call.halfScalars || route.plan.Workspace() > 0 || !registry.IsSingleLaunch(route.plan.Entrant()) {
		return nil
	}
	var launches [len(probes)]dryrun.Launch
	var sizes [operand.Count]int
	for i, probe := range probes {
		recorded, err := gpu.dryRun(route.plan, route.bind(func(index, bytes int) device.Buffer {
			sizes[index] = bytes
			return device.Borrow(probe[index], bytes)
		}))
		if err != nil || len(recorded) != 1 {
			return nil
		}
		launches[i] = recorded[0]
	}
	t := templateOf(launches)
	if t != nil {
		t.Bytes = sizes
	}
	return t
}

// templateOf compares the launches on the two probes. It returns nil if they differ in anything but whole addresses,
// so it needs no knowledge of any kernel's parameter.
func templateOf(launches [2]dryrun.Launch) *Template {
	first, second := launches[0], launches[1]
	if first.Config != second.Config || len(first.Param) != len(second.Param) || len(first.Param)%addressBytes != 0 {
		return nil
	}
	t := &Template{Launch: first}
	for offset := 0; offset < len(first.Param); offset += addressBytes {
		inFirst := uintptr(binary.NativeEndian.Uint64(first.Param[offset:]))
		inSecond := uintptr(binary.NativeEndian.Uint64(second.Param[offset:]))
		if inFirst == inSecond {
			continue
		}
		index := slices.Index(probes[0][:], inFirst)
		if index < 0 || inSecond != probes[1][index] {
			return nil
		}
		t.Gaps = append(t.Gaps, Gap{Offset: offset, Operand: index})
	}
	return t
}
