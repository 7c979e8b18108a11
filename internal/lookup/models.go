package lookup

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/gemmtune/gemmtune/internal/store"
)

// SplitModel takes a device's model apart: "NVIDIA H200/sm90/132" has the name "NVIDIA H200" and the architecture "sm90".
func SplitModel(model string) (name, arch string) {
	parts := strings.Split(model, "/")
	if len(parts) < 3 {
		return model, ""
	}
	return strings.Join(parts[:len(parts)-2], "/"), parts[len(parts)-2]
}

// MatchesModel reports whether some text is a model's full string or its name, ignoring case.
func MatchesModel(text, model string) bool {
	name, _ := SplitModel(model)
	return strings.EqualFold(text, model) || strings.EqualFold(text, name)
}

// Models returns a device's own model, and then each model whose decisions an alias lets it use.
// An alias that gives only a name stands for every model of that name in the databases.
func Models(own string, aliases map[string]string, layers []*store.DB) ([]string, error) {
	models := []string{own}
	_, arch := SplitModel(own)
	for _, from := range slices.Sorted(maps.Keys(aliases)) {
		if !MatchesModel(from, own) {
			continue
		}
		var others []string
		if _, aliasArch := SplitModel(aliases[from]); aliasArch != "" {
			others = append(others, aliases[from])
		}
		for _, layer := range layers {
			others = append(others, layer.Devices()...)
		}
		for _, other := range others {
			if !MatchesModel(aliases[from], other) || slices.Contains(models, other) {
				continue
			}
			if _, otherArch := SplitModel(other); otherArch != arch {
				return nil, fmt.Errorf("%s cannot be an alias of %s, whose compute capability is another", own, other)
			}
			models = append(models, other)
		}
	}
	return models, nil
}
