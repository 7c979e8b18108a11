package cublaslt

import (
	"encoding/json"
	"slices"
	"testing"

	"github.com/gemmtune/gemmtune/internal/testkit"
)

// A database holds a cuBLASLt candidate's parameters as JSON, which only a GPU would otherwise read or write.
// No field here is zero, so a field that is dropped or renamed comes back with another value.
func TestReleasedParamsReadAndWriteBackTheSame(t *testing.T) {
	const released = `{"algo":[1,2,3,4,5,6,7,8],"config":{"id":66,"tile":20,"stages":35,"cluster":5,"inner":6,` +
		`"split_k":7,"reduction":2,"swizzle":1,"custom":3}}`
	var decoded params
	testkit.OK(t, json.Unmarshal([]byte(released), &decoded))
	written, err := json.Marshal(decoded)
	testkit.OK(t, err)

	// The fields are compared one by one, because a later release may write more.
	type fields struct {
		Algo   []uint64       `json:"algo"`
		Config map[string]int `json:"config"`
	}
	var got, want fields
	testkit.OK(t, json.Unmarshal(written, &got))
	testkit.OK(t, json.Unmarshal([]byte(released), &want))
	if !slices.Equal(got.Algo, want.Algo) {
		t.Errorf("algo is %v, want %v", got.Algo, want.Algo)
	}
	for name, value := range want.Config {
		if got.Config[name] != value {
			t.Errorf("config.%s is %d, want %d", name, got.Config[name], value)
		}
	}
}
