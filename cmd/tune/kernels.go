package main

import (
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/gemmtune/gemmtune/cuda"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/kernels"
	"github.com/gemmtune/gemmtune/sm"
)

// kernel is a row of kernels.
type kernel struct {
	Name   string `json:"name"`
	Family string `json:"family"`
	Tier   string `json:"tier"`
	Arch   string `json:"arch"`
	kernels.Resources
}

func kernelsCommand(c console) *cobra.Command {
	var capability string
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "kernels",
		Short:   "List the kernels that a compute capability is offered",
		Example: "  tune kernels --sm 86",
		Long: "List the kernels that a compute capability is offered. It needs no GPU.\n\n" +
			"Without --sm, it lists those of the first GPU, or the whole pack if there is none.\n" +
			"cuBLASLt's algorithms depend on the shape, so only 'tune explain' lists them.",
		Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			all, err := chooseKernels(c, capability)
			if err != nil {
				return err
			}
			if asJSON {
				return printJSON(c.out, all...)
			}
			rows := [][]string{{"NAME", "FAMILY", "TIER", "ARCH", "STAGES", "SHARED BYTES"}}
			for _, k := range all {
				rows = append(rows, []string{k.Name, k.Family, k.Tier, k.Arch, strconv.Itoa(k.Stages), strconv.Itoa(k.SmemBytes)})
			}
			return printTable(c.out, rows)
		},
	}
	cmd.Flags().StringVar(&capability, "sm", "", "a compute `capability`, such as 86 or 8.6")
	jsonFlag(cmd, &asJSON)
	return cmd
}

func chooseKernels(c console, flag string) ([]kernel, error) {
	if flag != "" {
		capability, err := sm.Parse(flag)
		if err != nil {
			return nil, usagef("--sm: %w", err)
		}
		return kernelsFor(c, capability, capability.SharedBytes())
	}
	gpu, err := cuda.Open(0)
	if errors.Is(err, cuda.ErrNoDriver) || errors.Is(err, cuda.ErrNoDevice) {
		c.notef("There is no GPU, so this is the whole pack.")
		return packKernels(kernels.Tiers(), sm.Capability{})
	} else if err != nil {
		return nil, err
	}
	defer gpu.Close()
	return kernelsFor(c, gpu.Properties().Capability, gpu.Properties().SharedBytes)
}

// kernelsFor returns the kernels of a capability's tier that fit its shared memory.
func kernelsFor(c console, capability sm.Capability, sharedBytes int) ([]kernel, error) {
	if !capability.Supported() {
		return nil, usagef("compute capability %v is older than 5.0, so no kernel runs on it", capability)
	}
	all, err := packKernels([]sm.Tier{capability.Tier()}, capability)
	fitting := slices.DeleteFunc(slices.Clone(all), func(k kernel) bool { return !k.Fits(sharedBytes) })
	c.notef("Compute capability %v gets the %v tier. A block may have %d KiB of shared memory, which leaves out %s.",
		capability, capability.Tier(), sharedBytes>>10, count(len(all)-len(fitting), "kernel"))
	return fitting, err
}

// packKernels returns the kernels of some tiers, and then the skinny and SIMT kernels as a capability runs them.
func packKernels(tiers []sm.Tier, capability sm.Capability) ([]kernel, error) {
	var all []kernel
	for _, tier := range tiers {
		catalog, err := kernels.Catalog(tier)
		if err != nil {
			return nil, err
		}
		for _, k := range catalog {
			all = append(all, kernel{k.Name(), "cutlass", tier.String(), tier.Arch(), k.Resources})
		}
	}
	manifest, err := kernels.ReadManifest()
	if file := manifest.Files[kernels.Skinny]; capability == (sm.Capability{}) || capability.AtLeast(8, 0) {
		for _, tile := range kernels.SkinnyTiles {
			all = append(all, kernel{tile.String(), "skinny", sm.SM80.String(), archOf(file, capability), file.Variants[tile.Symbol(gemm.BF16)]})
		}
	}
	file := manifest.Files[kernels.SIMT]
	for _, tile := range kernels.SIMTTiles {
		all = append(all, kernel{kernels.SIMTName(tile), "simt", sm.Fallback.String(), archOf(file, capability), file.Variants[kernels.SIMTSymbol(gemm.F32, tile)]})
	}
	return all, err
}

// archOf returns the code of a fatbin that runs. Machine code serves its whole major version, and PTX any other.
func archOf(file kernels.File, capability sm.Capability) string {
	if arch := fmt.Sprintf("sm_%d0", capability.Major); slices.Contains(file.Archs, arch) {
		return arch
	}
	return file.PTX
}
