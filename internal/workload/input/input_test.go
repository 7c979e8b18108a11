package input

import (
	"fmt"
	"io"
	"maps"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/workload"
	"github.com/gemmtune/gemmtune/internal/workload/model"
)

func read(t *testing.T, text string) Result {
	t.Helper()
	result, err := Read(strings.NewReader(text), Options{})
	if err != nil {
		t.Fatalf("%q: %v", text, err)
	}
	return result
}

func written(t *testing.T, items []workload.Item) string {
	t.Helper()
	var text strings.Builder
	if err := workload.WriteCSV(&text, items); err != nil {
		t.Fatal(err)
	}
	return text.String()
}

// expect checks a result against want, which lists each item as "shape ×count", and then each note.
func expect(t *testing.T, result Result, want ...string) {
	t.Helper()
	var got []string
	for _, it := range result.Items {
		got = append(got, fmt.Sprintf("%v ×%d", it.Shape, it.Count))
	}
	if diff := cmp.Diff(want, append(got, result.Notes...)); diff != "" {
		t.Error(diff)
	}
}

// expectErrors checks that reading each key of mistakes fails with an error that contains its value.
func expectErrors(t *testing.T, mistakes map[string]string) {
	t.Helper()
	for text, says := range mistakes {
		if _, err := Read(strings.NewReader(text), Options{}); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("%q gave %v, want %q", text, err, says)
		}
	}
}

// generated is a reader that yields piece(0), piece(1) and so on, until a piece is empty.
type generated struct {
	piece func(index int) string
	index int
	rest  string
}

func (g *generated) Read(p []byte) (int, error) {
	if g.rest == "" {
		g.rest = g.piece(g.index)
		g.index++
		if g.rest == "" {
			return 0, io.EOF
		}
	}
	n := copy(p, g.rest)
	g.rest = g.rest[n:]
	return n, nil
}

func TestAnEndlessInputIsRefusedAtALimit(t *testing.T) {
	repeat := func(text string) func(int) string {
		text = strings.Repeat(text, 1000)
		return func(int) string { return text }
	}
	distinctRow := func(i int) string { return fmt.Sprintf("%d,1,1%200s\n", i, "") }

	for _, c := range []struct {
		start string
		piece func(int) string
		says  string
	}{
		{"m,n,k\n", repeat("1"), "line 2: the line is over the limit of 1 MiB"},
		{"m,n,k\n\"", repeat("a long name\n"), "the quote of line 2 is still open"},
		{"m,n,k\n", distinctRow, "line 65538: the workload is over the limit of 65536 distinct shapes"},
		{"[", repeat(firstObject + ","), "over the limit of 16 MiB for JSON"},
		{"", repeat("a program's output, with no trace in it\n"), "the format is unknown"},
		{"text", repeat("\x00"), "the input is not text"},
	} {
		_, err := Read(io.MultiReader(strings.NewReader(c.start), &generated{piece: c.piece}), Options{})
		if err == nil || !strings.Contains(err.Error(), c.says) {
			t.Errorf("got %v, want %q", err, c.says)
		}
	}
}

func TestALogStreamsInConstantMemory(t *testing.T) {
	const pieces, perPiece = 100, 3000
	text := strings.Repeat(linearTrace, perPiece) // a megabyte
	var heap runtime.MemStats
	result, err := Read(&generated{piece: func(i int) string {
		if i < pieces {
			return text
		}
		runtime.GC()
		runtime.ReadMemStats(&heap)
		return ""
	}}, Options{})
	if err != nil || heap.HeapAlloc > 2*maxHead {
		t.Fatalf("got %v, with %d bytes held", err, heap.HeapAlloc)
	}
	expect(t, result, fmt.Sprint("2x6x4:bf16:nt ×", pieces*perPiece))
}

// fuzz checks that an input is either refused, or gives valid shapes that survive being written and read again.
func fuzz(f *testing.F, seeds ...string) {
	for _, seed := range seeds {
		f.Add(seed, false)
		f.Add(seed, true)
	}
	f.Fuzz(func(t *testing.T, text string, setFlags bool) {
		modelOptions := model.Options{Tokens: []model.TokenRange{{First: 3, Last: 9}}, Training: setFlags}
		options := Options{ColumnMajor: setFlags, Model: modelOptions}
		if setFlags {
			options.IgnoredColumns = []string{"us"}
			options.Defaults = gemm.Shape{Type: gemm.E4M3, TransB: true}
		}
		result, err := Read(strings.NewReader(text), options)
		if err != nil {
			return
		}
		if len(result.Items) == 0 { // A miss file may be torn before its first row, but a note must say so.
			if len(result.Notes) == 0 {
				t.Error("got no shapes, and no reason")
			}
			return
		}
		for _, it := range result.Items {
			if err := it.Shape.Validate(); err != nil || it.Shape != it.Shape.Canonical() || it.Count < 0 {
				t.Fatalf("got %+v: %v", it, err)
			}
		}
		if diff := cmp.Diff(result.Items, read(t, written(t, result.Items)).Items); diff != "" {
			t.Error(diff)
		}
	})
}

func FuzzTable(f *testing.F) {
	seeds := slices.Collect(maps.Values(equivalentLists))
	seeds = slices.AppendSeq(seeds, maps.Keys(listMistakes))
	seeds = append(seeds, workload.DenseColumns.Header()+"'=a,b;'-c,1,2,0,4,f16,f32,true,true,5,6,7,0,30,40,bias_relu,8\n")
	fuzz(f, append(seeds, mixedList, groupedList, workload.MissHeader+workload.FP8Columns.MissHeader()+missRows(blockMiss, plainMiss))...)
}

func FuzzJSON(f *testing.F) {
	fuzz(f, firstObject, equivalentLists["JSON"], equivalentLists["JSON, wrapped"], equivalentLists["JSON Lines"],
		`{"name": "NaN", "m": 1, "n": 2, "k": 3, "batch": NaN, "notes": -Infinity, "us": [Infinity]}`)
}

func FuzzConfig(f *testing.F) {
	const sizes = `"hidden_size":8,"num_hidden_layers":2,"num_attention_heads":2,"intermediate_size":6,"vocab_size":9,` +
		`"num_key_value_heads":1,"num_experts_per_tok":2,"moe_intermediate_size":4`
	fuzz(f, `{"model_type":"gemma3","text_config":{`+sizes+`}}`,
		`{"model_type":"qwen3_moe","num_experts":4,"mlp_only_layers":[0],`+sizes+`}`,
		`{"model_type":"deepseek_v2","n_routed_experts":4,"kv_lora_rank":2,"qk_nope_head_dim":2,"qk_rope_head_dim":2,"v_head_dim":2,`+sizes+`}`,
		`{"architectures":["GPT2LMHeadModel"],"model_type":"gpt2","n_embd":8,"n_layer":2,"n_head":2,"vocab_size":9,"dtype":"float16"}`)
}

func FuzzCublasLt(f *testing.F) {
	fuzz(f, slices.AppendSeq(slices.Collect(maps.Keys(traces)), maps.Keys(fp8Traces))...)
}

func FuzzTunableOp(f *testing.F) {
	const wildcardAndCut = "GemmTunableOp_Half_TN,tn_6_*_4_ld_4_4_6\nGemmTunableOp_Half_TN,tn_6_2_4_ld_4_4_6\nGemmTunableOp_Half_TN,tn_6_2_4"
	fuzz(f, slices.AppendSeq([]string{tunableOps, wildcardAndCut}, maps.Keys(scaledGemms))...)
}
