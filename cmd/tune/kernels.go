package main

import (
	"errors"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/gemmtune/gemmtune/cuda"
	"github.com/gemmtune/gemmtune/internal/candidates/registry"
	"github.com/gemmtune/gemmtune/internal/kernels"
	"github.com/gemmtune/gemmtune/sm"
)

// kernel is one row of the output of 'tune kernels'.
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
		Short:   "List the built-in kernels that a GPU gets",
		Example: "  tune kernels --sm 86",
		Long: `List the built-in kernels that a GPU of some compute capability gets. This needs no GPU.

Without --sm, it lists the kernels of this machine's first GPU, or every kernel if there is no GPU.
cuBLASLt's algorithms depend on the shape, so only 'tune explain' lists them.`,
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
	cmd.Flags().StringVar(&capability, "sm", "", "the GPU's compute `capability`, such as 86 or 8.6")
	jsonFlag(cmd, &asJSON)
	return cmd
}

// chooseKernels returns the kernels for the --sm flag, or else for the first GPU, or else all of them.
func chooseKernels(c console, flag string) ([]kernel, error) {
	if flag != "" {
		capability, err := sm.Parse(flag)
		if err != nil {
			return nil, usagef("--sm: %w", err)
		}
		return kernelsThatFit(c, capability, capability.SharedBytes())
	}
	gpu, err := cuda.Open(0)
	if errors.Is(err, cuda.ErrNoDriver) || errors.Is(err, cuda.ErrNoDevice) {
		c.notef("There is no GPU, so this is the whole pack.")
		return packKernels(sm.Capability{})
	}
	if err != nil {
		return nil, err
	}
	defer gpu.Close()
	return kernelsThatFit(c, gpu.Properties().Capability, gpu.Properties().SharedBytes)
}

// kernelsThatFit returns a compute capability's kernels, without those that need too much shared memory.
func kernelsThatFit(c console, capability sm.Capability, sharedBytes int) ([]kernel, error) {
	if !capability.Supported() {
		return nil, usagef("compute capability %v is older than 5.0, so no kernel runs on it", capability)
	}
	all, err := packKernels(capability)
	if err != nil {
		return nil, err
	}
	fitting := slices.DeleteFunc(slices.Clone(all), func(k kernel) bool { return !k.Fits(sharedBytes) })
	c.notef("Compute capability %v gets the %v tier. A block may have %d KiB of shared memory, which leaves out %s.",
		capability, capability.Tier(), sharedBytes>>10, plural(len(all)-len(fitting), "kernel"))
	return fitting, nil
}

// packKernels returns a row for each kernel of a compute capability, or for every kernel if that is zero.
func packKernels(capability sm.Capability) ([]kernel, error) {
	all, err := registry.Kernels(capability)
	var rows []kernel
	for _, k := range all {
		rows = append(rows, kernel{Name: k.Name, Family: k.Family, Tier: k.Tier.String(), Arch: k.Arch, Resources: k.Resources})
	}
	return rows, err
}
