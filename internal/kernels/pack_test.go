package kernels

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/sm"
)

func TestNoTwoKernelsOfATierShareAName(t *testing.T) {
	for _, tier := range Tiers() {
		built := 0
		for _, recipe := range TierRecipes(tier) {
			file, _ := Describe(recipe.Name)
			built += len(file.Kernels)
		}
		if instances := Instances(tier); len(instances) != built {
			t.Errorf("%v has %d kernels, and the manifest %d", tier, len(instances), built)
		}
	}
}

func TestTheLibraryCarriesNoSearchPathOfItsBuilders(t *testing.T) {
	image, _ := Unpack(LibraryFile)
	file, err := elf.NewFile(bytes.NewReader(image))
	if err != nil {
		t.Fatal(err)
	}
	for _, tag := range []elf.DynTag{elf.DT_RPATH, elf.DT_RUNPATH} {
		if paths, err := file.DynString(tag); err != nil || len(paths) > 0 {
			t.Errorf("it has the %v %v (%v)", tag, paths, err)
		}
	}
}

func TestEveryKernelOutsideTheLibraryIsInAWholeFatbin(t *testing.T) {
	const fatbinMagic, headerBytes = 0xba55ed50, 16
	for _, tier := range Tiers() {
		images := map[string][]byte{}
		for _, instance := range Instances(tier) {
			if instance.InLibrary() {
				continue
			}
			name := instance.Fatbin()
			if images[name] == nil {
				images[name], _ = unpackFatbin(name)
			}
			image := images[name]
			if len(image) < headerBytes || binary.LittleEndian.Uint32(image) != fatbinMagic ||
				headerBytes+int(binary.LittleEndian.Uint64(image[8:])) != len(image) {
				t.Fatalf("%s is not one fatbin", name)
			}
			if !bytes.Contains(image, []byte(instance.Symbol()+"\x00")) {
				t.Errorf("%s lacks %s", name, instance.Symbol())
			}
		}
	}
}

func TestEveryFileThatBlackwellRunsHasItsMachineCode(t *testing.T) {
	manifest, err := ReadManifest()
	if err != nil {
		t.Fatal(err)
	}
	for name, file := range manifest.Files {
		for _, capability := range []sm.Capability{{Major: 10}, {Major: 12}} {
			if slices.Contains(file.Archs, "sm_80") && file.ArchFor(capability) == file.PTX {
				t.Errorf("on %v, the driver must compile %s", capability, name)
			}
		}
	}
}

func TestAShortageOfMemoryIsToldApart(t *testing.T) {
	if err := new(Library).check(2); !errors.Is(err, device.ErrOutOfMemory) {
		t.Errorf("got %v", err)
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
	before := TierRecipes(sm.SM90)[1]
	defer func(was []row) { table[sm.SM90] = was }(table[sm.SM90])
	table[sm.SM90] = append([]row{{PingPong, Tile{64, 64, 64}, cluster(1, 1), tt}}, table[sm.SM90]...)
	after := TierRecipes(sm.SM90)[1]
	if after.Hash() == before.Hash() || !maps.Equal(after.Versions, before.Versions) {
		t.Errorf("the hash went from %s to %s, and the versions from %s to %s", before.Hash(), after.Hash(), before.Versions, after.Versions)
	}
	for _, unit := range before.Units {
		kept := slices.ContainsFunc(after.Units, func(u Unit) bool { return after.ObjectName(u) == before.ObjectName(unit) })
		if kept != (unit.Name != "index.cu") {
			t.Errorf("%s is kept: %t", unit.Name, kept)
		}
	}
}

func TestARowOfTheLibraryLeavesTheTiersFatbinsAlone(t *testing.T) {
	before := TierRecipes(sm.SM90)[0]
	defer func(was []row) { table[sm.SM90] = was }(table[sm.SM90])
	table[sm.SM90] = append([]row{{PingPong, Tile{64, 64, 64}, cluster(1, 1), nt}}, table[sm.SM90]...)
	if after := TierRecipes(sm.SM90)[0]; after.Hash() != before.Hash() {
		t.Errorf("their hash went from %s to %s", before.Hash(), after.Hash())
	}
}

func TestOnlyAnEditOfTheCodeChangesAVersion(t *testing.T) {
	version := func(source, instances string) string {
		return Fatbin{Name: "k", Source: source, Instances: instances, Archs: AllArchs}.Recipe().Versions["k.cu"]
	}
	const original = "#define A 1\nf(\"a//b\");\n"
	for source, same := range map[string]bool{
		"// Why.\n\n#define A 1\n  f(\"a//b\");  // \"quoted\n": true,
		"#define A 2\nf(\"a//b\");\n":                           false,
		"#define A 1\nf(\"a//c\");\n":                           false,
		"#define A 1 f(\"a//b\");\n":                            false,
	} {
		if got := version(source, "") == version(original, ""); got != same {
			t.Errorf("%q has the same version: %t", source, got)
		}
	}
	if version(original, "KERNEL(8)") != version(original, "") {
		t.Error("a new instance changed the version")
	}
}

func TestEveryTierHasEachTypeInEachLayoutOfTraining(t *testing.T) {
	for _, tier := range Tiers() {
		has := map[string]bool{}
		for _, v := range Instances(tier) {
			has[v.namePrefix()] = true
		}
		for _, element := range []string{"bf16", "f16", "f32"} {
			for _, layout := range []string{"nn", "nt", "tn"} {
				if group := fmt.Sprint(tier, "_", element, "_", layout); !has[group] {
					t.Errorf("there is no %s", group)
				}
			}
		}
	}
}

func TestEachAmpereClassTierIsShapedForItsChip(t *testing.T) {
	const kiB = 1 << 10
	for _, want := range []struct {
		tier               sm.Tier
		stages, over, upTo int
	}{
		{sm.SM80, 4, 0, 48 * kiB}, {sm.SM80, 3, 99 * kiB, 163 * kiB}, {sm.SM86, 5, 48 * kiB, 99 * kiB}, {sm.SM89, 6, 48 * kiB, 99 * kiB},
	} {
		catalog, err := Catalog(want.tier)
		if err != nil || !slices.ContainsFunc(catalog, func(k Kernel) bool {
			return k.Template == MMA && k.Resources.Stages == want.stages && !k.Resources.Fits(want.over) && k.Resources.Fits(want.upTo)
		}) {
			t.Errorf("there is no kernel like %+v (%v)", want, err)
		}
	}
}

func TestEveryKernelFitsItsOwnTiersChip(t *testing.T) {
	for _, tier := range Tiers() {
		catalog, _ := Catalog(tier)
		for _, k := range catalog {
			if own := (sm.Capability{Major: int(tier) / 10, Minor: int(tier) % 10}); own.Tier() != tier || !k.Resources.Fits(own.SharedBytes()) {
				t.Errorf("%s takes %d bytes", k.Name(), k.Resources.SmemBytes)
			}
		}
	}
}

func TestADamagedLibraryIsAnError(t *testing.T) {
	if _, err := LoadImage([]byte("no library")); err == nil || !strings.Contains(err.Error(), "sm90") {
		t.Errorf("got %v", err)
	}
}

// Names are stored, so these must never change.
func TestNamesAreStable(t *testing.T) {
	names := map[string]bool{}
	for _, v := range slices.Concat(Instances(sm.SM86), Instances(sm.SM90)) {
		names[v.Name()] = true
	}
	for _, name := range []string{
		"sm86_bf16_nt_mma_128x128x32_w64x32_s5", "sm90_f32_nn_simt_256x128x8_w64x64_s4",
		"sm90_bf16_nt_coop_128x256x64_c2x1", "sm90_f16_tn_streamk_128x128x64",
	} {
		if !names[name] {
			t.Errorf("%s is gone", name)
		}
	}
}

// Two sources can share a kept version. An edit of one must show, whichever of the two builds is the earlier.
func TestAnEditOfOneSourceIsSeenAfterAnUpgradeAndAfterARollback(t *testing.T) {
	before := File{Versions: map[string]string{"sm80.cuh": "kept", "sm90.cuh": "kept"}}
	after := File{Versions: map[string]string{"sm80.cuh": "kept", "sm90.cuh": "edited"}}
	for _, builds := range [][2]File{{before, after}, {after, before}} {
		earlier, now := builds[0], builds[1]
		for template, want := range map[*Template]bool{FMA: true, PingPong: false} {
			kernel := Kernel{Instance: Instance{Template: template}, Version: now.Versions[template.Source()]}
			if got := kernel.UnchangedSince(earlier.Version()); got != want {
				t.Errorf("from %s to %s, %s is unchanged: %t", earlier.Version(), now.Version(), template.Source(), got)
			}
		}
	}
}
