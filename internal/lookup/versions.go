package lookup

import (
	"strings"

	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/internal/candidates/cpu"
	"github.com/gemmtune/gemmtune/internal/kernels"
	"github.com/gemmtune/gemmtune/sm"
)

// Versions returns the [Needs.Families] of this build on a model that need not be here, but for cuBLASLt.
func Versions(model string) (map[string]string, error) {
	name, arch := Model(model)
	if name == device.Host {
		return map[string]string{cpu.New().Name(): cpu.New().Version()}, nil
	}
	capability, err := sm.Parse(strings.TrimPrefix(arch, "sm"))
	if err != nil {
		return nil, err
	}
	manifest, err := kernels.ReadManifest()
	versions := map[string]string{"simt": manifest.Files[kernels.SIMT].Version, "realign": manifest.Files[kernels.Realign].Version}
	if tier := capability.Tier(); tier != sm.Fallback {
		versions["cutlass"], versions["skinny"] = manifest.Files[tier.String()].Version, manifest.Files[kernels.Skinny].Version
	}
	return versions, err
}
