package model

import (
	_ "embed" // for defaultsJSON
	"encoding/json"
	"sync"
)

// defaultsJSON is what scripts/record-models learned from transformers.
//
//go:embed defaults.json
var defaultsJSON []byte

// recordedDefaults are the values that transformers gives to what a configuration leaves out.
type recordedDefaults struct {
	Families map[string]struct {
		Values Config
		// Aliases maps the other names of a key to its usual one.
		Aliases map[string]string
	}
	// TextModelTypes maps a multimodal model's type to the type of a text_config that names none.
	TextModelTypes map[string]string
}

var defaults = sync.OnceValue(func() (d recordedDefaults) {
	if err := json.Unmarshal(defaultsJSON, &d); err != nil {
		panic(err) // the file is part of the program
	}
	return d
})
