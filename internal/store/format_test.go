package store

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	bolt "go.etcd.io/bbolt"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/testkit"
)

// laterKey is a shape that no release will parse, so these tests stay valid when kinds of shape are added.
const laterKey = "1x2x3:bf16:nn:unheard_of=4"

// laterJSON returns a decision that has the identity of [decision] but for its shape, and then the given fields.
func laterJSON(key, fields string) string {
	return fmt.Sprintf(`{"device":"Test GPU/sm90/132","shape":%q,"families":{"a":"1","b":"2"}%s}`, key, fields)
}

func holdingJSON(t *testing.T, text string) *DB {
	r, err := pack([]byte(text))
	ok(t, err)
	return newDB("", newTable([]record{r}))
}

func fp8Decision(m int) cache.Decision {
	d := decision(m)
	d.Shape = gemm.Shape{M: m, N: 2, K: 3, Type: gemm.E4M3, ScaleA: gemm.PerRow}.Canonical()
	return d
}

// formatOf returns the format that a file declares. It does not use this package's reader.
func formatOf(t *testing.T, path string) (format string) {
	t.Helper()
	if filepath.Ext(path) != ".jsonl" {
		db, err := bolt.Open(path, 0, &bolt.Options{ReadOnly: true})
		ok(t, err)
		ok(t, errors.Join(db.View(func(tx *bolt.Tx) error {
			format = string(tx.Bucket([]byte("gemmtune")).Get([]byte("format")))
			return nil
		}), db.Close()))
		return format
	}
	data, err := os.ReadFile(path)
	ok(t, err)
	format, _, _ = strings.Cut(strings.TrimPrefix(string(data), `{"gemmtune":{"format":`), ",")
	return format
}

func TestOnlyWhatTheFirstReleaseParsesIsDense(t *testing.T) {
	for want, keys := range map[shapeClass][]string{
		denseShape: {
			"0x0x0:bf16:nn", "1x2x3:tf32:tt:epilogue=bias", "1x2x3:f32:nt:epilogue=relu", "1x2x3:f16:tn:epilogue=bias_relu",
			"1x2x3:f16:nn:epilogue=gelu",
			"1x2x3:bf16:nn:out=f32:batch=2:lda=4:ldb=4:ldc=4:stride_a=broadcast:stride_b=99:stride_c=99:epilogue=bias_gelu",
		},
		knownShape: {
			"1x2x3:e4m3:nt", "1x2x3:e5m2:nn:out=f32", "1x2x3:e4m3:nt:type_b=e5m2:scale_a=1x128:scale_b=128x128",
			"1x2x3:bf16:nt:groups=1", "1x2x3:f16:tn:groups=128:stride_c=99",
		},
		// A later release may also allow a combination of known words that this one refuses.
		laterShape: {laterKey, "1x2x3:i3:nt", "1x2x3:bf16:nt:epilogue=unheard_of", "1x2x3:f16:nn:out=bf16", "1x2x3:bf16:nn:lda=1"},
	} {
		for _, key := range keys {
			if got := classify(key); got != want {
				t.Errorf("%s has the class %d, not %d", key, got, want)
			}
		}
	}
}

func groupedDecision(m int) cache.Decision {
	d := decision(m)
	d.Shape = gemm.Shape{M: m, N: 2, K: 3, Type: gemm.BF16, Groups: 4}.Canonical()
	return d
}

func TestAFileIsFormat2OnlyWhileItHoldsANewKindOfShape(t *testing.T) {
	t.Run("FP8", func(t *testing.T) { checkFormatFollows(t, fp8Decision(1)) })
	t.Run("grouped", func(t *testing.T) { checkFormatFollows(t, groupedDecision(1)) })
}

// checkFormatFollows adds a decision that needs format 2 to a file of format 1, and then removes it.
func checkFormatFollows(t *testing.T, added cache.Decision) {
	eachForm(t, func(t *testing.T, name string) {
		path := filled(t, name, 2)
		wantFormat := func(want, when string) {
			t.Helper()
			if got := formatOf(t, path); got != want {
				t.Errorf("%s, the format is %s", when, got)
			}
		}
		wantFormat(format1, "with dense shapes")

		openedBefore := open(t, path)
		ok(t, open(t, path).Put(t.Context(), added))
		wantFormat(format2, "with the new shape")

		ok(t, openedBefore.Put(t.Context(), decision(3)))
		wantFormat(format2, "after a write by a process that opened it as format 1")
		if found, err := openedBefore.Get(added.Key); !cmp.Equal(found, []cache.Decision{added}) {
			t.Errorf("that process found %+v, %v", found, err)
		}

		ok(t, Rewrite(t.Context(), path, func(old *DB) (*DB, error) {
			return old.Select(func(d cache.Decision) bool { return d.Shape != added.Shape })
		}))
		wantFormat(format1, "without the new shape")
		if got := all(t, open(t, path)); len(got) != 3 {
			t.Errorf("got %+v", got)
		}
	})
}

func TestALaterKindIsKeptByEveryWriteAndNeverServed(t *testing.T) {
	// Nothing but its identity follows today's rules: it has no winner, and its fields have other types.
	text := laterJSON(laterKey, `,"entrants":{"few":[1],"many":[2]},"method":"unheard of","date":7`)
	rewriting := func(f func(*DB) (*DB, error)) func(string) error {
		return func(path string) error { return Rewrite(t.Context(), path, f) }
	}
	writes := map[string]func(path string) error{
		"put":     func(path string) error { return open(t, path).Put(t.Context(), decision(2)) },
		"compact": rewriting(func(db *DB) (*DB, error) { return db, nil }),
		"merge":   rewriting(func(db *DB) (*DB, error) { return Merge(holding(t, decision(2)), db, db) }),
		"select":  rewriting(func(db *DB) (*DB, error) { return db.Select(func(cache.Decision) bool { return false }) }),
		"devices": rewriting(func(db *DB) (*DB, error) { return db.SelectDevices(db.Devices()) }),
		"map": rewriting(func(db *DB) (*DB, error) {
			return db.Map(func(cache.Decision) cache.Decision { return decision(1) })
		}),
	}
	eachForm(t, func(t *testing.T, name string) {
		for what, write := range writes {
			path, _ := save(t, merge(t, holdingJSON(t, text), holding(t, decision(1))), name)
			ok(t, write(path))

			db := open(t, path)
			_, lines := save(t, db, "copy.jsonl")
			if !bytes.Contains(lines, withChecksumField([]byte(text))) || formatOf(t, path) != format2 {
				t.Errorf("after %s, the file has format %s and holds %s", what, formatOf(t, path), lines)
			}
			served := db.Len() - 1
			if db.CountLater() != 1 || len(all(t, db)) != served || len(db.ShapesOfKind(decision(1).Key)) != served {
				t.Errorf("after %s, it serves %+v", what, all(t, db))
			}
		}
	})
}

func TestAProcessKeepsALaterKindThatWasAddedAfterItOpenedTheFile(t *testing.T) {
	eachForm(t, func(t *testing.T, name string) {
		path := filled(t, name, 1)
		db := open(t, path)
		later := holdingJSON(t, laterJSON(laterKey, "")).table.Load().records
		_, err := addRecords(t.Context(), path, func(*table) []record { return later })
		ok(t, err)

		ok(t, db.Put(t.Context(), decision(2)))
		if got := open(t, path); got.Len() != 3 || got.CountLater() != 1 || formatOf(t, path) != format2 {
			t.Errorf("the file has format %s and %d decisions", formatOf(t, path), got.Len())
		}
	})
}

func TestAMergeRanksLaterKindsAndAnOverwriteCountsTheirLoss(t *testing.T) {
	// The better decision's JSON sorts first, so only its effort can make it win.
	better := holdingJSON(t, laterJSON(laterKey, `,"entrants":"unheard of","method":{"effort":"normal"}`))
	worse := holdingJSON(t, laterJSON(laterKey, `,"entrants":"unheard of","method":{"effort":"quick"}`))
	_, want := save(t, better, "test.jsonl")
	for _, merged := range []*DB{merge(t, better, worse), merge(t, worse, better)} {
		if _, got := save(t, merged, "test.jsonl"); !bytes.Equal(got, want) {
			t.Errorf("got %s", got)
		}
	}

	extended := holdingJSON(t, laterJSON(laterKey, `,"entrants":"unheard of","method":{"effort":"normal"},"zzz":1`))
	plain := holdingJSON(t, laterJSON(laterKey, `,"entrants":"unheard of","method":{"effort":"normal"},"aaa":1`))
	for i, test := range []struct {
		old, replacement *DB
		lost             int
	}{
		{better, holding(t, decision(1)), 1}, {better, worse, 1}, {extended, plain, 1}, {worse, better, 0}, {better, better, 0},
	} {
		if lost, err := CountLost(test.old, test.replacement); lost != test.lost || err != nil {
			t.Errorf("row %d: got %d, %v", i, lost, err)
		}
	}
}

func TestALaterKindNeedsASoundIdentity(t *testing.T) {
	for text, says := range map[string]string{
		laterJSON("", ""):                                        "its shape is missing",
		laterJSON("1x2x3:a|b", ""):                               "has a |",
		laterJSON(strings.Repeat("x", 2000), ""):                 "over 1024 bytes",
		laterJSON(laterKey, `,"variant":"a|b"`):                  "has a |",
		laterJSON(laterKey, `,"variant":1`):                      "unheard_of",
		fmt.Sprintf(`{"shape":%q}`, laterKey):                    "device model is missing",
		`{"device":"GPU","shape":{"m":1}}`:                       "cannot unmarshal",
		laterJSON("1x2x3:e4m3:nt", ""):                           "no timed winner",
		laterJSON("1x2x3:e4m3:nt", `,"entrants":"of this kind"`): "cannot unmarshal",
	} {
		_, err := pack([]byte(text))
		testkit.Is(t, err, cache.ErrCorrupt, says)
	}
}

func TestALaterKindUnderAnotherIDIsDamage(t *testing.T) {
	r := holdingJSON(t, laterJSON(laterKey, "")).table.Load().records[0]
	r.id = strings.Replace(r.id, "=4", "=5", 1)
	binary.BigEndian.PutUint32(r.data, checksum(r.id, r.compressed()))
	path, _ := save(t, newDB("", newTable([]record{r})), "test.db")
	_, err := open(t, path).All()
	testkit.Is(t, err, cache.ErrCorrupt, "it holds the decision for")
}

func TestAShapeThatCannotBeParsedIsStillDamageInFormat1(t *testing.T) {
	for name, downgrade := range map[string]spoiler{
		"test.db":    inside(func(meta, _ *bolt.Bucket) error { return meta.Put([]byte(formatKey), []byte(format1)) }),
		"test.jsonl": replacing(`"format":2`, `"format":1`),
	} {
		path, _ := save(t, holdingJSON(t, laterJSON(laterKey, "")), name)
		downgrade(t, path)
		db, err := Open(path)
		if err == nil {
			_, err = db.All()
		}
		testkit.Is(t, err, cache.ErrCorrupt, "format 1 does not allow")
	}
}

// The files of format 2 are never written again: every release must read them as they are.
// Their two later kinds of shape are made up, so that no release will parse them.
func TestTheGoldenFilesOfFormat2OpenWhole(t *testing.T) {
	want, err := os.ReadFile("testdata/format2.jsonl")
	ok(t, err)
	for _, name := range []string{"testdata/format2.db", "testdata/format2.jsonl"} {
		db := open(t, name)
		var keys []string
		for _, d := range all(t, db) {
			keys = append(keys, d.Shape.String())
		}
		wantKeys := []string{
			"16x32x64:bf16:nt",
			"16x32x64:e4m3:nt",
			"16x32x64:e5m2:nn:type_b=e4m3:scale_a=row:scale_b=row:out=f16:epilogue=bias",
			"16x192x256:e4m3:nt:scale_a=1x128:scale_b=128x128",
			"16x32x64:bf16:nt:groups=8",
			"32x64x16:f16:tn:out=f32:groups=4",
			"16x32x64:e4m3:nt:scale_a=row:scale_b=row:groups=4:stride_b=4096:epilogue=bias",
		}
		slices.Sort(keys)
		slices.Sort(wantKeys)
		if !slices.Equal(keys, wantKeys) || db.CountLater() != 2 {
			t.Errorf("%s serves %q, and has %d of later kinds", name, keys, db.CountLater())
		}

		// Decoding and encoding each decision shows that none of its fields has been forgotten.
		again, err := db.Map(func(d cache.Decision) cache.Decision { return d })
		ok(t, err)
		_, got := save(t, again, "again.jsonl")
		if diff := cmp.Diff(strings.Fields(string(want)), strings.Fields(string(got))); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}
