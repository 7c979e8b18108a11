package model

import (
	"encoding/json"
	"fmt"
)

// builder collects a model's linear layers from its configuration. When a value is wrong, it records the first error
// and carries on with a harmless value, so that its callers need not check each step.
type builder struct {
	config  Config
	tp      int  // the number of GPUs that share each layer
	hasHead bool // whether the model ends in a projection to the vocabulary
	layers  []linear
	err     error
}

// failf records an error, unless there already is one.
func (b *builder) failf(format string, args ...any) {
	if b.err == nil {
		b.err = fmt.Errorf(format, args...)
	}
}

// size returns the value of a required key. The result is at least 1 even after an error, so it is safe to divide by.
func (b *builder) size(key string) int {
	size := b.optionalSize(key)
	if size == 0 {
		b.failf("%s is missing or zero", key)
	}
	return max(size, 1)
}

// optionalSize returns the value of a key, or zero if the key is missing or null.
func (b *builder) optionalSize(key string) int { return b.wholeNumber(key, b.config[key]) }

func (b *builder) hiddenSize() int { return b.size("hidden_size") }
func (b *builder) blockCount() int { return b.size("num_hidden_layers") }

// wholeNumber converts a value of the configuration to an int. The key is only for the error message.
func (b *builder) wholeNumber(key string, value any) int {
	switch n := value.(type) {
	case nil:
		return 0
	case int: // from a preset or a default
		return n
	case float64: // from JSON
		if 0 <= n && n <= maxSize && n == float64(int(n)) {
			return int(n)
		}
	}
	b.failf("%s is %.40s, which is not a whole number from 0 to %d", key, asJSON(value), maxSize)
	return 0
}

// numberSet returns the numbers that a key lists. The set is empty if the key is missing or null.
func (b *builder) numberSet(key string) map[int]bool {
	list, ok := b.config[key].([]any)
	if !ok && b.config[key] != nil {
		b.failf("%s is %.40s, which is not a list", key, asJSON(b.config[key]))
	}

	numbers := map[int]bool{}
	for _, value := range list {
		numbers[b.wholeNumber(key, value)] = true
	}
	return numbers
}

// flag returns the value of a boolean key, or false if the key is missing or null.
func (b *builder) flag(key string) bool {
	value, ok := b.config[key].(bool)
	if !ok && b.config[key] != nil {
		b.failf("%s is %.40s, which is neither true nor false", key, asJSON(b.config[key]))
	}
	return value
}

// asJSON formats a value of the configuration for an error message.
func asJSON(value any) []byte {
	text, _ := json.Marshal(value) // the value was decoded from JSON, so encoding it cannot fail
	return text
}
