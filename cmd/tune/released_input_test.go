package main

import (
	"encoding/csv"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/gemmtune/gemmtune/internal/testkit"
)

// The tables in this file hold what releases have promised to read. Add to them, and never remove or change a row.

// releasedColumn is a column of a CSV list of shapes, which is also a key of a JSON one.
type releasedColumn struct {
	names []string // the name that "tune shapes" prints, and then its aliases
	value any      // a value that is not the default, in its natural JSON type
}

var releasedColumns = []releasedColumn{
	{[]string{"name"}, "up"},
	{[]string{"group"}, "decode"},
	{[]string{"m"}, 11},
	{[]string{"n"}, 12},
	{[]string{"k"}, 13},
	{[]string{"batch", "batch_count"}, 14},
	{[]string{"dtype", "type", "data_type"}, "f16"},
	{[]string{"out_dtype"}, "f32"},
	{[]string{"trans_a"}, true},
	{[]string{"trans_b"}, true},
	{[]string{"lda"}, 15},
	{[]string{"ldb"}, 16},
	{[]string{"ldc"}, 17},
	{[]string{"stride_a"}, 100},
	{[]string{"stride_b"}, 200},
	{[]string{"stride_c"}, 300},
	{[]string{"epilogue"}, "bias_relu"},
	{[]string{"count"}, 18},
}

// releasedFP8Columns are the further columns of an FP8 shape.
var releasedFP8Columns = []releasedColumn{
	{[]string{"type_b", "dtype_b"}, "e5m2"},
	{[]string{"scale_a"}, "1x128"},
	{[]string{"scale_b"}, "128x128"},
}

// releasedGroupedColumns are the further columns of a grouped shape.
var releasedGroupedColumns = []releasedColumn{{[]string{"groups"}, 19}}

// releasedIgnoredColumns are accepted, and have no effect.
var releasedIgnoredColumns = []string{"notes", "note", "comment", "comments", "remarks"}

// checkColumnsAreRead sets each column in turn in a base row, and checks that its value is read.
func checkColumnsAreRead(t *testing.T, base map[string]any, columns []releasedColumn) {
	t.Helper()
	for _, column := range columns {
		want := fmt.Sprint(column.value)
		for _, name := range columnSpellings(column.names) {
			row := maps.Clone(base)
			delete(row, column.names[0])
			row[name] = column.value
			for _, input := range rowInEachFormat(t, row) {
				if got := firstShapeRead(t, input)[column.names[0]]; got != want {
					t.Errorf("%s is %q, want %q, after reading\n%s", column.names[0], got, want, input)
				}
			}
		}
	}
}

func TestReleasedColumnsAreRead(t *testing.T) {
	// Strides count only in a batch.
	base := map[string]any{"m": 2, "n": 3, "k": 4, "batch": 5}
	checkColumnsAreRead(t, base, releasedColumns)
	checkColumnsAreRead(t, map[string]any{"m": 2, "n": 3, "k": 4, "dtype": "e4m3"}, releasedFP8Columns)
	checkColumnsAreRead(t, map[string]any{"m": 2, "n": 3, "k": 4}, releasedGroupedColumns)

	want := firstShapeRead(t, marshalInput(t, base))
	for _, name := range columnSpellings(releasedIgnoredColumns) {
		row := maps.Clone(base)
		row[name] = "any text"
		for _, input := range rowInEachFormat(t, row) {
			if got := firstShapeRead(t, input); !maps.Equal(got, want) {
				t.Errorf("got %v, want %v, after reading\n%s", got, want, input)
			}
		}
	}
}

// columnSpellings returns each name as it is, in capitals, and with its underscores replaced or left out.
func columnSpellings(names []string) (spellings []string) {
	for _, name := range names {
		spellings = append(spellings, strings.ToUpper(name))
		for _, separator := range []string{"_", "-", " ", ""} {
			spellings = append(spellings, strings.ReplaceAll(name, "_", separator))
		}
	}
	return slices.Compact(spellings)
}

// rowInEachFormat returns a list of one shape as CSV, and in each form of JSON that tune reads.
func rowInEachFormat(t *testing.T, row map[string]any) []string {
	names := slices.Sorted(maps.Keys(row))
	var cells []string
	withStrings := map[string]string{}
	for _, name := range names {
		cell := fmt.Sprint(row[name])
		cells = append(cells, cell)
		withStrings[name] = cell
	}
	return []string{
		strings.Join(names, ",") + "\n" + strings.Join(cells, ",") + "\n",
		marshalInput(t, row),
		marshalInput(t, withStrings),
		marshalInput(t, []any{row}),
		marshalInput(t, map[string]any{"shapes": []any{row}}),
	}
}

func marshalInput(t *testing.T, value any) string {
	t.Helper()
	text, err := json.Marshal(value)
	testkit.OK(t, err)
	return string(text) + "\n"
}

// firstShapeRead returns the first row that "tune shapes" prints for an input, by column.
func firstShapeRead(t *testing.T, input string) map[string]string {
	t.Helper()
	printed := outputOfTune(t, 0, input, "shapes", "-")
	rows, err := csv.NewReader(strings.NewReader(printed)).ReadAll()
	testkit.OK(t, err)

	cells := map[string]string{}
	for i, name := range rows[0] {
		cells[name] = rows[1][i]
	}
	return cells
}

// releasedModelTypes are the values of model_type in a Hugging Face config.json.
var releasedModelTypes = []string{
	"llama", "llama4_text", "mistral", "ministral", "ministral3", "mixtral", "gemma", "gemma2", "gemma3_text",
	"qwen2", "qwen2_vl", "qwen2_vl_text", "qwen2_5_vl", "qwen2_5_vl_text", "qwen2_moe",
	"qwen3", "qwen3_vl_text", "qwen3_moe", "qwen3_vl_moe_text",
	"phi", "phi3", "phimoe", "deepseek_v2", "deepseek_v3", "gpt2", "bert", "roberta", "xlm-roberta",
	"deepseek_v32", "gemma4_text", "glm4_moe", "glm4_moe_lite", "glm_moe_dsa", "gpt_oss", "minimax_m2", "modernbert",
	"granite", "granitemoe", "granitemoeshared", "granitemoehybrid", "nemotron_h", "olmo", "olmo2", "olmo3", "olmoe",
	"qwen3_next", "qwen3_5_text", "qwen3_5_moe_text", "whisper",
}

// releasedConfigKeys are the keys of a config.json that decide a model's shapes.
var releasedConfigKeys = []struct {
	key       string
	modelType string // a model that has the key
	base      any    // the value that the configuration of every model type starts with, or nil for none
	changed   any    // a value that gives other shapes or counts
}{
	{"architectures", "llama", nil, []string{"LlamaModel"}},
	{"dtype", "llama", nil, "float16"},
	{"torch_dtype", "llama", nil, "float16"},
	{"text_config", "llama", nil, map[string]any{"model_type": "mistral"}},
	{"num_hidden_layers", "llama", 6, 8},
	{"hidden_size", "llama", 256, 512},
	{"num_attention_heads", "llama", 4, 8},
	{"num_key_value_heads", "llama", 2, 1},
	{"head_dim", "llama", nil, 16},
	{"intermediate_size", "llama", 640, 704},
	{"vocab_size", "llama", 1000, 2000},
	{"attention_bias", "llama", nil, true},
	{"mlp_bias", "llama", nil, true},

	{"num_local_experts", "mixtral", nil, 16},
	{"num_experts_per_tok", "mixtral", 2, 4},
	{"lm_head_bias", "phimoe", nil, true},

	{"interleave_moe_layer_step", "llama4_text", 2, 3},
	{"moe_layers", "llama4_text", nil, []int{1}},
	{"intermediate_size_mlp", "llama4_text", 768, 832},

	{"num_experts", "qwen2_moe", 8, 16},
	{"moe_intermediate_size", "qwen2_moe", 96, 160},
	{"shared_expert_intermediate_size", "qwen2_moe", 224, 288},
	{"decoder_sparse_step", "qwen2_moe", nil, 2},
	{"mlp_only_layers", "qwen2_moe", nil, []int{0}},
	{"qkv_bias", "qwen2_moe", nil, false},

	{"q_lora_rank", "deepseek_v3", nil, 48},
	{"kv_lora_rank", "deepseek_v3", 40, 56},
	{"qk_nope_head_dim", "deepseek_v3", 24, 72},
	{"qk_rope_head_dim", "deepseek_v3", 8, 16},
	{"v_head_dim", "deepseek_v3", 32, 80},
	{"n_routed_experts", "deepseek_v3", 8, 16},
	{"n_shared_experts", "deepseek_v3", nil, 3},
	{"first_k_dense_replace", "deepseek_v3", nil, 1},
	{"moe_layer_freq", "deepseek_v3", nil, 2},

	{"n_embd", "gpt2", 256, 512},
	{"n_layer", "gpt2", 6, 8},
	{"n_inner", "gpt2", nil, 640},
}

// sampleConfig returns a config.json with every size that any model type needs.
func sampleConfig(modelType string) map[string]any {
	config := map[string]any{"model_type": modelType, "n_head": 4, "d_model": 384, "hybrid_override_pattern": "M*-E"}
	// The Qwen types would take num_local_experts in place of num_experts.
	if !strings.HasPrefix(modelType, "qwen") {
		config["num_local_experts"] = 8
	}
	for _, row := range releasedConfigKeys {
		if row.base != nil {
			config[row.key] = row.base
		}
	}
	return config
}

func TestReleasedConfigKeysAreRead(t *testing.T) {
	shapesOf := func(config map[string]any, wantStatus int) string {
		t.Helper()
		return outputOfTune(t, wantStatus, marshalInput(t, config), "shapes", "-", "--tokens=64")
	}

	for _, modelType := range releasedModelTypes {
		shapesOf(sampleConfig(modelType), 0)
	}

	for _, row := range releasedConfigKeys {
		config := sampleConfig(row.modelType)
		before := shapesOf(config, 0)
		config[row.key] = row.changed
		if shapesOf(config, 0) == before {
			t.Errorf("%s has no effect on the shapes of %s", row.key, row.modelType)
		}
	}

	// These keys change no shape, but can make a model one that is refused.
	for key, value := range map[string]any{"n_head": 7, "add_cross_attention": true} {
		config := sampleConfig("gpt2")
		config[key] = value
		shapesOf(config, 2)
	}
}
