package input

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"

	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/workload"
)

func TestEveryColumnReachesTheShape(t *testing.T) {
	got := read(t, workload.DenseColumns.Header()+"a,b,1,2,3,4,f16,f32,true,true,5,6,7,0,30,40,bias_relu,8\n,,1,2,3,,,,,,,,,,,,,\n")
	want := []workload.Item{
		{Name: "a", Group: "b", Count: 8, Shape: gemm.Shape{
			M: 1, N: 2, K: 3, Batch: 4, Type: gemm.F16, Out: gemm.F32, TransA: true, TransB: true,
			LDA: 5, LDB: 6, LDC: 7, StrideA: gemm.Broadcast, StrideB: 30, StrideC: 40, Epilogue: gemm.BiasReLU,
		}},
		{Count: 1, Shape: gemm.Shape{M: 1, N: 2, K: 3, Type: gemm.BF16}.Canonical()},
	}
	if diff := cmp.Diff(want, got.Items); diff != "" {
		t.Error(diff)
	}
}

const (
	cleanHeader = "name,m,n,k,dtype,trans_b\n"
	cleanRows   = "café 1,1,4096,3,f16,true\n,4,5,6,f32,false\n"
	clean       = cleanHeader + cleanRows
	firstObject = `{"name": "café 1", "m": 1, "n": 4096, "k": 3, "dtype": "f16", "trans_b": true}`
	lastObject  = `{"M": "4", "N": 5.0, "K": 6, "Type": "torch.float32", "transB": "N", "name": null}`
)

func encoded(e encoding.Encoding, text string) string {
	text, _ = e.NewEncoder().String(text)
	return text
}

// equivalentLists holds the same two shapes in each form that a user's tools may save them in.
var equivalentLists = map[string]string{
	"clean":                  clean,
	"no last newline":        strings.TrimSpace(clean),
	"BOM":                    byteOrderMark + clean,
	"UTF-16LE":               encoded(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM), clean),
	"UTF-16BE":               encoded(unicode.UTF16(unicode.BigEndian, unicode.UseBOM), clean),
	"UTF-16LE, no BOM":       encoded(unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM), clean),
	"UTF-16BE, no BOM":       encoded(unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM), clean),
	"UTF-32LE":               encoded(utf32.UTF32(utf32.LittleEndian, utf32.UseBOM), clean),
	"UTF-32BE":               encoded(utf32.UTF32(utf32.BigEndian, utf32.UseBOM), clean),
	"BOM, then Windows-1252": byteOrderMark + encoded(charmap.Windows1252, clean),
	"Windows-1252":           encoded(charmap.Windows1252, clean),
	"CRLF":                   strings.ReplaceAll(clean, "\n", "\r\n"),
	"CR":                     strings.ReplaceAll(clean, "\n", "\r"),
	"tabs":                   strings.ReplaceAll(clean, ",", "\t"),
	"semicolons":             "sep=;\n" + strings.Replace(strings.ReplaceAll(clean, ",", ";"), ";3;", ";3,0;", 1),
	"spaces":                 strings.ReplaceAll(clean, ",", " , "),
	"aligned":                "name      m n    k dtype trans_b\n\"café 1\"  1 4096 3 f16   T\n\"\"        4 5    6 f32   N\n",
	"Markdown":               "| name | m | n | k | dtype | trans_b |\n|:--|--|--|--|--|--|\n| café 1 | 1 | 4096 | 3 | f16 | yes |\n| | 4 | 5 | 6 | f32 | no |\n",
	"comments":               "# m,n\n\n" + cleanHeader + "  # 1,2,3\n,,,\n\"# a, b\",,\n// c\n" + cleanRows + "  \n",
	"title":                  "[draft] Shapes of m and n for 27\" screens,,\nTop 2 of 10 in 2026\n\n" + clean,
	"fenced":                 "```csv\n" + clean + "```\n",
	"JSON, fenced":           "```json\n" + firstObject + lastObject + "\n```\n",
	"last delimiters":        strings.ReplaceAll(clean, "\n", ",\n"),
	"pandas":                 ",name,m,n,k,dtype,trans_b\n0,café 1,1.0,4.09600e+03,3E+00,float16,True\n1,,4,5,6,float,False\n",
	"spellings":              "\"Trans B\", K ,N,M,DType,Name,Comment\n1,3,\"4,096\",1,HALF,\"café\n1\",slow\n0,6,5,4,fp32,,\n",
	"joined":                 cleanHeader + "café 1,1,4096,3,f16,true\n" + byteOrderMark + "k,n,m,dtype\n6,5,4,f32\n",
	"JSON":                   "[\n" + firstObject + ",\n  // a note\n" + lastObject + "\n]",
	"JSON, wrapped":          `{"shapes": [` + firstObject + "," + lastObject + "]}",
	"JSON Lines":             "# a note\r\n" + firstObject + "\r\n\r\n" + lastObject,
	"JSON, UTF-16":           encoded(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM), firstObject+lastObject),
}

func TestEveryFormOfAListGivesTheSameItems(t *testing.T) {
	want := []workload.Item{
		{Name: "café 1", Count: 1, Shape: gemm.Shape{M: 1, N: 4096, K: 3, Type: gemm.F16, TransB: true}.Canonical()},
		{Count: 1, Shape: gemm.Shape{M: 4, N: 5, K: 6, Type: gemm.F32}.Canonical()},
	}
	for name, text := range equivalentLists {
		t.Run(name, func(t *testing.T) {
			got := read(t, text)
			if diff := cmp.Diff(Result{Kind: List, Items: want, Lacks: got.Lacks}, got); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestAColumnMajorListSwapsItsOperands(t *testing.T) {
	const text = "m,n,k,transa,transb,lda,ldb,ldc,batch_count,stride_a,stride_b\n6,2,4,T,N,8,5,7,3,0,16"
	got, err := Read(strings.NewReader(text), Options{ColumnMajor: true})
	if err != nil {
		t.Fatal(err)
	}
	expect(t, got, "2x6x4:bf16:nt:batch=3:lda=5:ldb=8:ldc=7:stride_a=16:stride_b=broadcast ×1")
}

// listMistakes maps faulty lists to a part of the error that each must give.
var listMistakes = map[string]string{
	"":                                   "the input is empty",
	"m,n,k\n":                            "the input has no shapes",
	"Dear reader,\n":                     "the format is unknown",
	"PK\x03\x04\x14\x00\x00\x00":         "the input is not text",
	"a,b,c\n1,2,3":                       "line 2: the row has numbers, but no header",
	"m,n\n1,2":                           "line 1: the required column k is missing",
	"Title\nm,n,kk\n1,2,3":               `line 2: the column "kk" is unknown`,
	"m,n,k,tranb,x,y,z":                  `line 1: the column "tranb" is unknown`,
	"m,n,k\n1,2,3\nm,n,k,dtpe":           `line 3: the column "dtpe" is unknown`,
	"m,n,k,M":                            "the column m is given twice",
	"m,n,k,\n1,2,3,4":                    `line 2: "4" is in column 4, which has no name`,
	"m,n,k\r1,2,3\r\r1,2":                "line 4: the row has 2 cells, and the header has 3",
	"m,n,k\n1,2,3\n4":                    "line 3: the row has 1 cell, and the header has 3",
	"m,n,k\n1,4,096,3":                   "line 2: the row has 4 cells",
	"m,n,k\n1,,3":                        "line 2: n is empty",
	"m,n,k\n-,-,3":                       `line 2: m: "-" is not`,
	"m,n,k\n1,2,3.5":                     `k: "3.5" is not a whole number`,
	"m,n,k\n1,2,1.28E+05":                `k: "1.28E+05" may have been rounded`,
	"m,n,k\n1,2,1.25e1":                  `k: "1.25e1" is not a whole number`,
	"m,n,k\n#REF!,2,3":                   `line 2: m: "#REF!" is not`,
	"name,m,n,k\na,1,2,3\nTotal,1,2,3":   "line 3: this looks like a row of totals",
	"m,n,k\n1,2,32.000":                  "may be thousands or a fraction",
	"m;n;k\n1;2;32,000":                  "may be thousands or a fraction",
	"m,n,k\n-1,2,3":                      `m: "-1" is not a whole number of 0 or more`,
	"m,n,k\n1,2,99999999999999999999":    "out of range",
	"m,n,k\n1,2,2147483648":              "line 2: the size 2147483648 is over the limit",
	"m,n,k,batch\n1,2,3,0":               `batch: "0" is not a whole number of 1 or more`,
	"m,n,k,dtype\n1,2,3,int8":            `type "int8"`,
	"m,n,k,out_dtype\n1,2,3,fp8":         "bf16 inputs cannot have e4m3 output",
	"m,n,k,trans_a\n1,2,3,maybe":         "neither true nor false",
	"m,n,k,lda\n1,2,3,2":                 "line 2: invalid shape: LDA is 2",
	"m,n,k,stride_c,batch\n1,2,3,0,2":    "stride_c is 0",
	"m,n,k,name\n1,2,3,\"open\n4,5,6,\n": "line 2: a quote is never closed",

	"[]":                                       "the input has no shapes",
	"[\n[1,2,3]]":                              `line 2: "[1,2,3]" is not a shape`,
	`{"m":1,"n":2,"k":3,"m":4}`:                "line 1: the column m is given twice",
	`{"m":1,"n":2,"k":3,"dtype":16}`:           `dtype: type "16"`,
	`{"m":1,"n":2,"k":[3]}`:                    `"k" holds more than one value`,
	"[\n" + firstObject + ",\n{\"m\":1}]":      "line 3: the required column n is missing",
	firstObject + "\r\n{\"dtpe\":1}":           `line 2: the column "dtpe" is unknown`,
	firstObject + "\n[\n{\"m\":1\n\"n\":2}\n]": "line 4: invalid JSON",
	firstObject + "\n{\"m\":\n":                "line 2: the JSON is cut short",
	"{\"model_type\":\"gpt2\"}\n{}":            "line 2: more text follows the model's configuration",
}

func TestAMistakeInAListIsNamedWithItsLine(t *testing.T) { expectErrors(t, listMistakes) }

func TestNamesStayTextInASpreadsheetAndReadBack(t *testing.T) {
	for name, cell := range map[string]string{
		"=1+1": "'=1+1", "+x": "'+x", "-x": "'-x", "@SUM(A1)": "'@SUM(A1)", "#1": "'#1", "//1": "'//1", "'=x": "''=x",
		"a;=1": "a;'=1", `a; "=1`: `"a;' ""=1"`, "a=1": "a=1", "m": "m", "[cublasLt][1][Api]": "[cublasLt][1][Api]",
	} {
		items := []workload.Item{{Name: name, Group: name, Shape: gemm.Shape{M: 1, N: 2, K: 3, Type: gemm.F16}.Canonical(), Count: 1}}
		text := written(t, items)
		if !strings.HasPrefix(text, workload.DenseColumns.Header()+cell+","+cell+",1,") {
			t.Errorf("%s is written as %s", name, text)
		}
		if diff := cmp.Diff(items, read(t, text).Items); diff != "" {
			t.Error(diff)
		}
	}
}

func TestNamesLoseTheirControlCharacters(t *testing.T) {
	if got := read(t, `{"m":1,"n":2,"k":3,"name":"\t=a\u001b[2J\r\nb"}`).Items[0].Name; got != "=a [2J b" {
		t.Errorf("got %q", got)
	}
}
