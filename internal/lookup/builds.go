package lookup

import (
	"maps"
	"math"
	"strings"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/internal/candidates/family"
	"github.com/gemmtune/gemmtune/internal/candidates/registry"
	"github.com/gemmtune/gemmtune/sm"
)

// FamiliesOf returns the families that this build would have on a model, which need not be in this machine.
// The versions of libraries are as for [registry.Describe].
func FamiliesOf(model string, libraryVersions map[string]string) (*registry.Set, error) {
	target := family.Target{MaxWorkspace: math.MaxInt}
	if name, arch := SplitModel(model); name != device.Host {
		capability, err := sm.Parse(strings.TrimPrefix(arch, "sm"))
		if err != nil {
			return nil, err
		}
		target.Capability = capability
	}
	return registry.Describe(target, libraryVersions)
}

// MatchesVersions reports whether a decision's versions equal the given ones, for every family whose kernels matter
// to the decision's shape.
func MatchesVersions(d cache.Decision, versions map[string]string) bool {
	if maps.Equal(d.Families, versions) {
		return true
	}
	build, err := FamiliesOf(d.Device, versions)
	if err != nil {
		return false
	}
	either := map[string]string{}
	maps.Copy(either, d.Families)
	maps.Copy(either, versions)
	for name := range either {
		if d.Families[name] == versions[name] {
			continue
		}
		member := build.Member(name)
		if member == nil {
			return false // a caller's family, which may support any shape
		}
		sameKernels := versions[name] == member.Version() && build.Unchanged(name, d.Families[name], d.Shape)
		if !sameKernels && (wasTimed(d, name) || build.Supports(name, d.Shape)) {
			return false
		}
	}
	return true
}
