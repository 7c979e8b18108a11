package kernels

import (
	"fmt"
	"maps"
	"slices"

	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/sm"
)

// Tile is the part of the problem that a block multiplies in one step.
type Tile struct{ M, N, K int }

// Extent is a size along each side of the output.
type Extent struct{ M, N int }

// Tuning is a kernel's compile-time choices besides its tile. A template ignores those that it does not have.
type Tuning struct {
	// Cluster is the thread block cluster, whose blocks share their loads.
	Cluster Extent
	// Warp is one warp's share of the tile.
	Warp Extent
	// Stages is the depth of the pipeline, or zero for as many stages as fit.
	Stages int
}

// Instance is one CUTLASS kernel: a template with all of its arguments.
type Instance struct {
	Tier           sm.Tier
	Type           gemm.Type
	TransA, TransB bool
	Template       *Template
	Tile           Tile
	Tuning
}

// Tiers returns the tiers that have kernels, the oldest first.
func Tiers() []sm.Tier { return slices.Sorted(maps.Keys(table)) }

// Instances expands a tier's rows of the table into one instance for each element type and layout.
func Instances(tier sm.Tier) []Instance {
	var all []Instance
	for _, r := range table[tier] {
		for _, elementType := range slices.Sorted(maps.Keys(r.template.instruction)) {
			for _, layout := range []int{nt, nn, tn, tt} {
				if r.layouts&layout == 0 {
					continue
				}
				all = append(all, Instance{
					Tier:     tier,
					Type:     elementType,
					TransA:   layout == tn || layout == tt,
					TransB:   layout == nt || layout == tt,
					Template: r.template,
					Tile:     r.tile,
					Tuning:   r.tuning,
				})
			}
		}
	}
	return all
}

// Name spells out every field, so a stored name means the same kernel whatever the table becomes.
func (i Instance) Name() string {
	name := fmt.Sprintf("%s_%s_%dx%dx%d", i.namePrefix(), i.Template.name, i.Tile.M, i.Tile.N, i.Tile.K)
	if i.Cluster.M*i.Cluster.N > 1 {
		name += fmt.Sprintf("_c%dx%d", i.Cluster.M, i.Cluster.N)
	}
	if i.Stages != 0 {
		name += fmt.Sprintf("_w%dx%d_s%d", i.Warp.M, i.Warp.N, i.Stages)
	}
	return name
}

// namePrefix returns the tier, the type and the layout, as in "sm90_bf16_nt".
func (i Instance) namePrefix() string {
	layout := gemm.Shape{TransA: i.TransA, TransB: i.TransB}.Transposes()
	return fmt.Sprintf("%v_%v_%s", i.Tier, i.Type, layout)
}

// unit returns the name of the compilation unit that holds the instance. Each unit has one source file.
func (i Instance) unit() string { return i.namePrefix() + "_from_" + i.Template.namespace }

// InLibrary reports whether the instance is in the shared library, and not in a fatbin. Only CUTLASS's own host code can
// make the parameters of a TMA kernel.
func (i Instance) InLibrary() bool { return i.Template.TMA }

// File returns the file of the pack that holds the instance.
func (i Instance) File() string {
	if i.InLibrary() {
		return LibraryFile
	}
	return i.Tier.String()
}

// Fatbin returns the name by which [LoadFatbin] loads an instance that is not in the library.
func (i Instance) Fatbin() string { return i.File() + "/" + i.unit() + ".cu" }

// Symbol returns the instance's key in [File.Kernels]. In a fatbin, that is the name of its kernel.
func (i Instance) Symbol() string {
	if i.InLibrary() {
		return i.Name()
	}
	return i.Template.symbol + "_" + i.Name()
}

// Threads returns the size of a block of an instance that is not in the library.
func (i Instance) Threads() int {
	const warpSize = 32
	return i.Tile.M / i.Warp.M * i.Tile.N / i.Warp.N * warpSize
}

// pipeline returns the resources of an instance that is not in the library.
func (i Instance) pipeline() Resources {
	return Resources{Stages: i.Stages, SmemBytes: i.Stages * (i.Tile.M + i.Tile.N) * i.Tile.K * i.Type.Size()}
}

// cppType returns the C++ type of the kernel.
func (i Instance) cppType() string {
	return fmt.Sprintf("Gemm<%v, %t, %t, %s, %d, %d, %d, %s>", i.Type, i.TransA, i.TransB,
		i.Template.policy, i.Tile.M, i.Tile.N, i.Tile.K, i.Template.tuning(i.Tuning))
}

// Kernel is an instance, with what the pack records about its compiled code.
type Kernel struct {
	Instance
	Resources Resources
	// Version is that of the source file that defines the kernel.
	Version string
}

// Catalog returns the kernels of a tier in the table's order. It loads nothing.
func Catalog(tier sm.Tier) ([]Kernel, error) {
	var all []Kernel
	for _, instance := range Instances(tier) {
		file, err := Describe(instance.File())
		if err != nil {
			return nil, err
		}
		resources, built := file.Kernels[instance.Symbol()]
		if !built {
			return nil, errNotInPack(instance.Name())
		}
		if !instance.InLibrary() {
			resources = instance.pipeline() // a fatbin does not record dynamic shared memory
		}
		all = append(all, Kernel{instance, resources, file.Versions[instance.Template.Source()]})
	}
	return all, nil
}
