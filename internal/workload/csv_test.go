package workload

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"

	"github.com/gemmtune/gemmtune/gemm"
)

func TestEveryColumnReachesTheShape(t *testing.T) {
	got, err := ReadCSV(strings.NewReader(
		"name,group,m,n,k,batch,dtype,out_dtype,trans_a,trans_b,lda,ldb,ldc,stride_a,stride_b,stride_c,epilogue,count\n" +
			"a,b,1,2,3,4,f16,f32,true,true,5,6,7,0,30,40,bias_relu,8\n" +
			",,1,2,3,,,,,,,,,,,,,\n"))
	want := []Item{
		{Name: "a", Group: "b", Count: 8, Shape: gemm.Shape{
			M: 1, N: 2, K: 3, Batch: 4, Type: gemm.F16, Out: gemm.F32, TransA: true, TransB: true,
			LDA: 5, LDB: 6, LDC: 7, StrideA: gemm.Broadcast, StrideB: 30, StrideC: 40, Epilogue: gemm.BiasReLU,
		}},
		{Count: 1, Shape: gemm.Shape{M: 1, N: 2, K: 3, Type: gemm.BF16}.Canonical()},
	}
	if diff := cmp.Diff(want, got); err != nil || diff != "" {
		t.Error(err, diff)
	}
}

func TestOrdinaryVariantsReadTheSame(t *testing.T) {
	const clean = "m,n,k,trans_b\n1,2,3,true\n"
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	for _, text := range []string{
		clean, utf16, "\ufeff" + clean, strings.ReplaceAll(clean, "\n", "\r\n"), strings.TrimSpace(clean),
		"# a note\n\n" + clean + ",,,\n  \n", `"Trans_B", K ,N,M` + "\n TRUE ,3,2,1",
	} {
		if got, err := ReadCSV(strings.NewReader(text)); err != nil || len(got) != 1 || got[0].Shape.String() != "1x2x3:bf16:nt" {
			t.Errorf("%q gave %v, %v", text, got, err)
		}
	}
}

func TestAMistakeIsNamedWithItsLine(t *testing.T) {
	for text, says := range map[string]string{
		"":                                 "it is empty",
		"m,n\n1,2":                         "line 1: the header lacks the column k",
		"m,n,k,transb":                     `line 1: the column "transb" is unknown`,
		"m,n,k,M":                          "the column m is given twice",
		"m,n,k\n1,2,3\n\n1,2":              "line 4: it has 2 cells, and the header has 3",
		"m,n,k\n1,,3":                      "line 2: n is empty",
		"m,n,k\n1,2,3.5":                   `k: "3.5" is not a whole number`,
		"m,n,k\n-1,2,3":                    `m: "-1" is not a whole number of 0 or more`,
		"m,n,k\n1,2,99999999999999999999":  "out of range",
		"m,n,k,batch\n1,2,3,0":             `batch: "0" is not a whole number of 1 or more`,
		"m,n,k,dtype\n1,2,3,int8":          `type "int8"`,
		"m,n,k,trans_a\n1,2,3,maybe":       "neither true nor false",
		"m,n,k,lda\n1,2,3,2":               "line 2: invalid shape: LDA is 2",
		"m,n,k,stride_c,batch\n1,2,3,0,2":  "stride_c is 0",
		"m,n,k,name\n1,2,3,\"unfinished\n": "line 2",
	} {
		if _, err := ReadCSV(strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("%q gave %v, want %q", text, err, says)
		}
	}
}
