package input

import (
	"strings"
	"testing"

	"github.com/gemmtune/gemmtune/gemm"
)

const aiterTable = `M,N,K,bias,dtype,outdtype,scaleAB,bpreshuffle
3,40,72,True,torch.bfloat16,torch.bfloat16,False,False
5,24,72,False,torch.bfloat16,torch.float32,False,False
5,24,72,False,torch.float8_e4m3fnuz,torch.bfloat16,True,False
`

func TestAITERsLinearLayersHaveTransposedWeights(t *testing.T) {
	expect(t, read(t, aiterTable), "3x40x72:bf16:nt:epilogue=bias ×1", "5x24x72:bf16:nt:out=f32 ×1", "skipped 1 of its GEMMs, the first on line 4: "+errFNUZ.Error())
}

const cutlassReport = `CSV Results:

Problem,Provider,OperationKind,Operation,Disposition,Status,gemm_kind,m,n,k,A,B,C,D,alpha,beta,batch_count,op_class,Runtime
1,CUTLASS,gemm,a,passed,success,universal,24,40,72,f16:row,f16:column,f16:column,f16:column,1,0,1,tensorop,0.01
1,CUTLASS,gemm,b,passed,success,universal,24,40,72,f16:row,f16:column,f16:column,f16:column,1,0,1,tensorop,0.02
2,CUTLASS,gemm,c,passed,success,universal,16,40,72,bf16:row,bf16:column,void:column,bf16:row,1,0,2,tensorop,0.01
3,CUTLASS,gemm,d,passed,success,universal,16,40,72,f32:column,f32:row,f32:row,f32:row,1,0,1,tensorop,0.01
4,CUTLASS,gemm,e,passed,success,universal,16,40,72,s8:row,s8:column,s32:row,s32:row,1,0,1,tensorop,0.01
5,CUTLASS,gemm,f,passed,success,universal,16,48,64,fe4m3:row,fe5m2:column,bf16:column,bf16:column,1,0,1,tensorop,0.01
`

func TestCUTLASSsProfilerGivesEachProblemOnce(t *testing.T) {
	expect(t, read(t, cutlassReport),
		"40x24x72:f16:nt ×1", "16x40x72:bf16:nt:batch=2 ×1", "16x40x72:tf32:tn ×1", "48x16x64:e5m2:nt:type_b=e4m3 ×1",
		"skipped 1 of its GEMMs, the first on line 8: the element type, or the mixture of types, is not supported")
}

func TestATunableOpRowWithAWildcardOrCutInsideKIsSkipped(t *testing.T) {
	const operator = "GemmTunableOp_BFloat16_TN,"
	const whole, short = operator + "tn_40_3_72_ld_72_72_40\n", operator + "tn_6144_16_40\n"
	expect(t, read(t, operator+"tn_40_*_72_ld_72_72_40,Default,0.01\n"+whole),
		"3x40x72:bf16:nt ×1", "skipped 1 of its GEMMs, the first on line 1: a size is a wildcard")
	expect(t, read(t, whole+short), "3x40x72:bf16:nt ×1", "skipped 1 of its GEMMs, the first on line 2: "+errParameters.Error())
	expect(t, read(t, whole+short+short), "3x40x72:bf16:nt ×1", "16x6144x40:bf16:nt ×2")
}

func TestARowThatIsTakenForACommentGetsANote(t *testing.T) {
	expect(t, read(t, "name,m,n,k\n#1 qkv,1,2,3\n# a comment, with, three, commas\n//2 out,1,2,4\n\"#3 head\",1,2,5\n"), "1x2x5:bf16:nn ×1",
		"skipped 2 of its rows, the first on line 2: a line that starts with # or // is a comment, so put such a name in quotes")
}

func TestAnIndexColumnIsPassedOver(t *testing.T) {
	for _, text := range []string{
		"#,m,n,k\n7,1,2,3\n", "| # | m | n | k |\n|---|---|---|---|\n| 7 | 1 | 2 | 3 |\n", "Unnamed: 0,m,n,k\n7,1,2,3\n", "#,a comment\nm n k\n1 2 3\n",
	} {
		expect(t, read(t, text), "1x2x3:bf16:nn ×1")
	}
}

func TestACommentThatResemblesANumberedHeaderStaysAComment(t *testing.T) {
	for _, text := range []string{
		"#\tm\tn\tk\nm,n,k\n1,2,3\n", "#,m,n,k,are the sizes\nm,n,k\n1,2,3\n", "m,n,k\n#,m,n,k\n1,2,3\n", "#;m;n;k\na title\nm,n,k\n1,2,3\n",
	} {
		expect(t, read(t, text), "1x2x3:bf16:nn ×1")
	}
}

func TestEachNumberedHeaderAppliesToTheRowsBelowIt(t *testing.T) {
	expect(t, read(t, "#,m,n,k\n1,1,2,3\n\"#\",k,n,m\n1,1,2,3\n#,n,m,k\n# a comment\n1,1,2,3\n"),
		"1x2x3:bf16:nn ×1", "3x2x1:bf16:nn ×1", "2x1x3:bf16:nn ×1")
}

func TestIgnoredColumnsMayOutnumberTheOthersBetweenSpaces(t *testing.T) {
	result, err := Read(strings.NewReader("m n k us mfu gbps\n1 2 3 4 5 6\n"), Options{IgnoredColumns: []string{"us", "mfu", "gbps"}})
	if err != nil {
		t.Fatal(err)
	}
	expect(t, result, "1x2x3:bf16:nn ×1")
}

func TestOnlyTheColumnsThatAreNamedAreIgnored(t *testing.T) {
	options := Options{IgnoredColumns: []string{"Latency us", "type"}, Defaults: gemm.Shape{Type: gemm.F16, TransB: true}}
	for _, text := range []string{"m,k,n,latency_us,type\n3,72,40,2.5,qkv\n", `{"m": 3, "n": 40, "k": 72, "latency_us": [2.5, 2.6]}`} {
		result, err := Read(strings.NewReader(text), options)
		if err != nil || result.Lacks != (Lacks{Type: true, Layout: true}) {
			t.Fatalf("%q gave %+v, %v", text, result, err)
		}
		expect(t, result, "3x40x72:f16:nt ×1")
	}
	expectErrors(t, map[string]string{"m,k,n,latency_us\n3,72,40,2.5\n": "--ignore-columns"})
	if _, err := Read(strings.NewReader("m,n,k,latency_us,bach\n1,2,3,4,5\n"), options); err == nil {
		t.Error("a misspelt column was accepted")
	}
}

func TestPythonsNonFiniteNumbersAreNoSyntaxErrorAndNoSize(t *testing.T) {
	result := read(t, `{"name": "NaN \" Infinity", "m": 1, "n": 2, "k": 3, "batch": NaN, "notes": -Infinity}`)
	expect(t, result, "1x2x3:bf16:nn ×1")
	if name := result.Items[0].Name; name != `NaN " Infinity` {
		t.Errorf("the name became %q", name)
	}
	expectErrors(t, map[string]string{
		`{"m": NaN, "n": 2, "k": 3}`:      "m is empty",
		`{"m": Infinity, "n": 2, "k": 3}`: `"inf" is not a whole number`,
	})
}

func TestAListOfKeysIsRead(t *testing.T) {
	expect(t, read(t, "# shapes\n16x4096x4096:bf16:nt\r\n 32x4096x4096\n"), "16x4096x4096:bf16:nt ×1", "32x4096x4096:bf16:nn ×1")
	expect(t, read(t, "8x8x8\nm,n,k\n1,2,3\n"), "1x2x3:bf16:nn ×1") // a title
	expectErrors(t, map[string]string{"1x2x3\n1x2\n": "line 2: "})
}

func FuzzOtherTables(f *testing.F) {
	fuzz(f, "m", aiterTable, cutlassReport,
		aiterTable+"m,n,k\n1,2,3\n", "#,m,n,k\n7,1,2,3\n", "name,m,n,k,us\n#1 qkv,1,2,3,4\nout,1,2,3,4\n")
}

func FuzzKeys(f *testing.F) {
	fuzz(f, "# shapes\n16x64x32:bf16:nt\r\n 32x8x8\n", "8x128x128:e4m3:nt:scale_a=row:scale_b=row:groups=4\n", "2x4x6:f32:tn:batch=2:lda=8\n")
}
