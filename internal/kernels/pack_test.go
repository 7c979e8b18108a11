package kernels

import (
	"io/fs"
	"testing"

	"github.com/gemmtune/gemmtune/sm"
)

func TestThePackIsBuiltFromTheseSources(t *testing.T) {
	for _, recipe := range Recipes() {
		image, file, err := Unpack(recipe.Name)
		if err != nil || len(image) == 0 || file.Hash != recipe.Hash() || file.Version != recipe.Version {
			t.Errorf("%s is stale, so run go generate ./internal/kernels (%v)", recipe.Name, err)
		}
		// A name given twice would make the manifest the shorter.
		if variants := Variants(recipe.Tier); len(variants) != len(file.Variants) {
			t.Errorf("%s has %d variants, and its manifest %d", recipe.Name, len(variants), len(file.Variants))
		}
	}
}

func TestThePackStaysUnder12MB(t *testing.T) {
	entries, _ := fs.ReadDir(pack, "pack")
	var size int64
	for _, entry := range entries {
		info, _ := entry.Info()
		size += info.Size()
	}
	if size == 0 || size > 12e6 {
		t.Errorf("it has %d bytes", size)
	}
}

func TestANewRowChangesThePackButNoKernelsVersion(t *testing.T) {
	before := library(sm.SM90)
	defer func(was []row) { table = was }(table)
	table = append([]row{{sm.SM90, PingPong, Tile{64, 64, 64}, Cluster{1, 1}, direct, tt}}, table...)
	after := library(sm.SM90)
	if after.Hash() == before.Hash() || after.Version != before.Version {
		t.Errorf("the hash went from %s to %s, and the version from %s to %s", before.Hash(), after.Hash(), before.Version, after.Version)
	}
	if unit := "sm90_bf16_nt.cu"; before.Units[unit] == "" || after.Units[unit] != before.Units[unit] {
		t.Errorf("%s would be compiled again", unit)
	}
}

// Names are stored, so these must never change.
func TestNamesAreStable(t *testing.T) {
	names := map[string]bool{}
	for _, v := range Variants(sm.SM90) {
		names[v.Name()] = true
	}
	for _, name := range []string{"sm90_bf16_nt_coop_128x256x64_c2x1", "sm90_f16_tn_streamk_128x128x64", "sm90_bf16_nt_swap_pingpong_64x16x256"} {
		if !names[name] {
			t.Errorf("%s is gone", name)
		}
	}
}
