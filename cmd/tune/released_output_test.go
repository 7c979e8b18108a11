package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/gemmtune/gemmtune/autotune"
	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/journal"
	"github.com/gemmtune/gemmtune/internal/testkit"
)

func TestReleasedJSONFieldsAreKept(t *testing.T) {
	useHostAndTempDB(t)
	printed := func(status int, command string) string {
		t.Helper()
		const shapes = "name,group,m,n,k\nup,layer,8,64,32\ndown,layer,8,32,64\n"
		return outputOfTune(t, status, shapes, append(strings.Fields(command), "--json")...)
	}
	// These flags make a race fill in the optional fields that the host device can.
	const race = " --effort=quick --warm-cache --back-to-back --exclude=cpu/dot"

	// The commands run in this order: doctor advises on an empty database, which run fills for the others.
	lines := jsonFieldLines[finding](t, "doctor", printed(0, "doctor"))
	lines = append(lines, jsonFieldLines[choice](t, "run", printed(0, "run -"+race))...)
	lines = append(lines, jsonFieldLines[choice](t, "list", printed(0, "list"))...)
	lines = append(lines, jsonFieldLines[choice](t, "prune", printed(0, "prune --gpu=host --dry-run"))...)
	lines = append(lines, jsonFieldLines[autotune.Stored](t, "explain", printed(0, "explain 8x64x32 8x32x64"))...)
	lines = append(lines, jsonFieldLines[gap](t, "verify", printed(1, "verify --covers=-"))...)
	lines = append(lines, jsonFieldLines[timing](t, "bench", printed(0, "bench -"+race))...)
	lines = append(lines, jsonFieldLines[replayed](t, "bench-replay", printed(0, "bench - --replay"+race))...)
	lines = append(lines, jsonFieldLines[verdict](t, "check", printed(0, "check -"))...)
	lines = append(lines, jsonFieldLines[kernel](t, "kernels", printed(0, "kernels --sm=90"))...)

	lines = append(lines, jsonFieldLines[journal.Summary](t, "exec-report", execReport(t))...)

	export := filepath.Join(t.TempDir(), "export.jsonl")
	outputOfTune(t, 0, "", "export", "-o", export)
	text, err := os.ReadFile(export)
	testkit.OK(t, err)
	header, decisions, _ := strings.Cut(string(text), "\n")
	lines = append(lines, jsonFieldLines[struct{}](t, "export-header", header)...) // No Go type describes the header.
	lines = append(lines, jsonFieldLines[cache.Decision](t, "export", decisions)...)

	// list and prune share their row type with run, but never fill in these fields.
	neverFilled := regexp.MustCompile(`^(list|prune) \.(name|source|unsettled) string$`)
	checkReleased(t, "json.txt", slices.DeleteFunc(lines, neverFilled.MatchString))
}

// execReport returns the report of 'tune exec' for a program that made one call.
func execReport(t *testing.T) string {
	f := execFlags{report: filepath.Join(t.TempDir(), "report.json")}
	testkit.OK(t, f.writeReport(journal.Counts{{Reason: "a reason"}: 1}.Summary()))
	text, err := os.ReadFile(f.report)
	testkit.OK(t, err)
	return string(text)
}

// jsonFieldLines returns the lines of api/json.txt for one output, given the JSON Lines that were printed and
// the type of their rows. The type supplies the fields that only a GPU or a failure would fill in.
func jsonFieldLines[Row any](t *testing.T, output, printedText string) (lines []string) {
	t.Helper()
	printed := jsonFieldsIn(t, printedText)
	declared := jsonFieldsIn(t, sampleJSON[Row](t, true))
	neverOmitted := jsonFieldsIn(t, sampleJSON[Row](t, false))

	for field := range printed {
		line := output + " " + field + " printed"
		if neverOmitted[field] {
			line += " always"
		}
		lines = append(lines, line)
	}
	for field := range declared {
		if !printed[field] {
			lines = append(lines, output+" "+field)
		}
	}
	return lines
}

// jsonFieldsIn returns the path and type of each field in some JSON Lines, such as ".entrants[].us number".
func jsonFieldsIn(t *testing.T, text string) map[string]bool {
	t.Helper()
	fields := map[string]bool{}
	for line := range strings.Lines(text) {
		var row map[string]any
		testkit.OK(t, json.Unmarshal([]byte(line), &row))
		for name, value := range row {
			addJSONFields(fields, "."+name, value)
		}
	}
	return fields
}

// addJSONFields adds a decoded value, and every value inside it, to a set of fields.
func addJSONFields(fields map[string]bool, path string, value any) {
	switch value := value.(type) {
	case bool:
		fields[path+" boolean"] = true
	case float64:
		fields[path+" number"] = true
	case string:
		fields[path+" string"] = true
	case []any:
		fields[path+" array"] = true
		for _, element := range value {
			addJSONFields(fields, path+"[]", element)
		}
	case map[string]any:
		fields[path+" object"] = true
		for name, member := range value {
			addJSONFields(fields, path+"."+name, member)
		}
	}
}

// sampleJSON returns the JSON of a Row. If nonZero is true, it has every field that a Row can have.
// Otherwise it lacks those that are omitted when empty.
func sampleJSON[Row any](t *testing.T, nonZero bool) string {
	t.Helper()
	var row Row
	fillSample(reflect.ValueOf(&row).Elem(), nonZero)
	text, err := json.Marshal(row)
	testkit.OK(t, err)
	return string(text)
}

// fillSample gives each slice in a value one element, so that the element's fields appear in JSON.
// If nonZero is true, it also sets each string, number and boolean, and gives each map the key "*".
func fillSample(v reflect.Value, nonZero bool) {
	switch kind := v.Kind(); {
	case v.Type() == reflect.TypeFor[gemm.Shape](): // Only a valid shape can be marshalled.
		v.Set(reflect.ValueOf(gemm.Shape{M: 1, N: 1, K: 1, Type: gemm.BF16}))
	case kind == reflect.Struct:
		for field, value := range v.Fields() {
			if field.IsExported() || field.Anonymous {
				fillSample(value, nonZero)
			}
		}
	case kind == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		fillSample(v.Index(0), nonZero)
	case kind == reflect.Map:
		v.Set(reflect.MakeMap(v.Type())) // A nil map would be null, which has no JSON type.
		if nonZero && v.Type().Key() == reflect.TypeFor[string]() {
			v.SetMapIndex(reflect.ValueOf("*"), reflect.Zero(v.Type().Elem()))
		}
	case !nonZero:
		// Everything else stays zero.
	case kind == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fillSample(v.Elem(), nonZero)
	case kind == reflect.String:
		v.SetString("text")
	case kind == reflect.Bool:
		v.SetBool(true)
	case v.CanInt(), v.CanUint(), v.CanFloat():
		v.Set(reflect.ValueOf(1).Convert(v.Type()))
	}
}

func TestReleasedCSVColumnsAreWrittenInOrder(t *testing.T) {
	useHostAndTempDB(t)
	// No two numbers or types are equal, so a cell under the wrong column would change the shape.
	const key = "2x3x4:f16:nt:out=f32:batch=5:lda=6:ldb=7:ldc=8:stride_a=90:stride_b=91:stride_c=92:epilogue=bias"
	const fp8Key = "2x3x4:e4m3:nt:type_b=e5m2:scale_a=1x128:scale_b=row:out=f32"
	const groupedKey = fp8Key + ":groups=5"

	var lines []string
	for suffix, key := range map[string]string{"": key, "-fp8": fp8Key, "-grouped": groupedKey} {
		shapes := outputOfTune(t, 0, "", "shapes", "--shape", key)
		for output, text := range map[string]string{"shapes": shapes, "miss-file": missFileFor(t, key)} {
			if readBack := outputOfTune(t, 0, text, "shapes", "-"); readBack != shapes {
				t.Errorf("the %s output reads back as\n%swant\n%s", output, readBack, shapes)
			}
			rows := strings.Split(text, "\n")
			header := rows[slices.IndexFunc(rows, func(row string) bool { return strings.Contains(row, "2,3,4,") })-1]
			lines = append(lines, output+suffix+" "+strings.ReplaceAll(header, ",", " "))
		}
	}
	checkReleased(t, "csv.txt", lines)
}

// missFileFor returns the text of an engine's miss file after one dispatch of a shape that is not tuned.
func missFileFor(t *testing.T, key string) string {
	t.Helper()
	shape, err := gemm.Parse(key)
	testkit.OK(t, err)
	path := filepath.Join(t.TempDir(), "misses.csv")
	engine, err := autotune.Open(autotune.Options{OnMiss: autotune.Fail, MissFile: path})
	testkit.OK(t, err)

	_, err = engine.Dispatch(shape)
	testkit.OK(t, engine.Close())
	testkit.Is(t, err, autotune.ErrMiss)

	text, err := os.ReadFile(path)
	testkit.OK(t, err)
	return string(text)
}
