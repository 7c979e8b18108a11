package model

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// settings reads the values of a configuration. When a value is wrong, it records the first error and carries on with
// a harmless value, so that its callers need not check each step.
type settings struct {
	values  Config
	aliases map[string]string
	err     error
}

// mainSizes have defaults only inside a text_config, because only there does transformers leave them out. Anywhere
// else, a file without one is more likely to be a mistake than a model of the default size.
var mainSizes = []string{"hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size", "vocab_size"}

// newSettings returns a configuration's values, with the defaults and the aliases of its family.
func newSettings(config Config, familyName string, nested bool) settings {
	recorded := defaults().Families[familyName]
	s := settings{values: Config{}, aliases: recorded.Aliases}
	for key, value := range recorded.Values {
		s.set(key, value)
	}
	if !nested {
		for _, key := range mainSizes {
			delete(s.values, s.usualKey(key))
		}
	}

	maps.Copy(s.values, config)
	for _, alias := range slices.Sorted(maps.Keys(s.aliases)) {
		if config[alias] != nil && config[s.usualKey(alias)] == nil {
			s.set(alias, config[alias])
		}
	}
	return s
}

// usualKey returns the key under which the family keeps a value, such as n_embd for GPT-2's hidden_size.
func (s *settings) usualKey(key string) string { return cmp.Or(s.aliases[key], key) }

// value returns the value of a key, or nil if the key is missing or null.
func (s *settings) value(key string) any      { return s.values[s.usualKey(key)] }
func (s *settings) set(key string, value any) { s.values[s.usualKey(key)] = value }

// failf records an error, unless there already is one.
func (s *settings) failf(format string, args ...any) {
	if s.err == nil {
		s.err = fmt.Errorf(format, args...)
	}
}

// size returns the value of a required key. The result is at least 1 even after an error, so it is safe to divide by.
func (s *settings) size(key string) int {
	size := s.optionalSize(key)
	if size == 0 {
		s.failf("%s is missing or zero", s.usualKey(key))
	}
	return max(size, 1)
}

// optionalSize returns the value of a key, or zero if the key is missing or null.
func (s *settings) optionalSize(key string) int { return s.wholeNumber(s.usualKey(key), s.value(key)) }

// units returns as many units of a width as a required key says.
func (s *settings) units(key string, width int) part {
	return part{units: s.size(key), width: width, key: s.usualKey(key)}
}

// wholeNumber converts a value of the configuration to an int. The key is only for the error message.
func (s *settings) wholeNumber(key string, value any) int {
	switch n := value.(type) {
	case nil:
		return 0
	case int: // from a preset or a family
		return n
	case float64: // from JSON
		if 0 <= n && n <= maxSize && n == float64(int(n)) {
			return int(n)
		}
	}
	s.failf("%s is %.40s, which is not a whole number from 0 to %d", key, asJSON(value), maxSize)
	return 0
}

// flag returns the value of a boolean key, or false if the key is missing or null.
func (s *settings) flag(key string) bool {
	value, ok := s.value(key).(bool)
	if !ok && s.value(key) != nil {
		s.failf("%s is %.40s, which is neither true nor false", key, asJSON(s.value(key)))
	}
	return value
}

// list returns the elements of a list, which are none if the key is missing or null.
func (s *settings) list(key string) []any {
	list, ok := s.value(key).([]any)
	if !ok && s.value(key) != nil {
		s.failf("%s is %.40s, which is not a list", key, asJSON(s.value(key)))
	}
	return list
}

// listsNumber reports whether a key's list of numbers has a number.
func (s *settings) listsNumber(key string, number int) (listed bool) {
	for _, value := range s.list(key) {
		listed = s.wholeNumber(key, value) == number || listed
	}
	return listed
}

// kindOfBlock returns a block's entry in a list of words, or its letter in a string. The entry must be one of the
// allowed ones. It returns "" if the key is missing or null.
func (s *settings) kindOfBlock(key string, block int, allowed ...string) string {
	var entry any
	switch value := s.value(key).(type) {
	case nil:
		return ""
	case string:
		if block < len(value) {
			entry = value[block : block+1]
		}
	default:
		if list := s.list(key); block < len(list) {
			entry = list[block]
		}
	}

	kind, _ := entry.(string)
	if entry == nil {
		s.failf("%s has no entry for block %d", key, block)
	} else if !slices.Contains(allowed, kind) {
		s.failf("%s has %.40s for block %d, which is none of %s", key, asJSON(entry), block, strings.Join(allowed, ", "))
	}
	return kind
}

// asJSON formats a value of the configuration for an error message.
func asJSON(value any) []byte {
	text, _ := json.Marshal(value) // the value was decoded from JSON, so encoding it cannot fail
	return text
}
