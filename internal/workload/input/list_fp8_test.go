package input

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/gemmtune/gemmtune/internal/workload"
)

const mixedList = `m,n,k,dtype,type_b,scale_a,scale_b,out_dtype
1,2,3,,,,,
1,2,3,e4m3,,,,
1,2,3,e4m3,e4m3,tensor,tensor,bf16
1,2,3,e5m2,e4m3,row,,f16
1,2,3,e4m3,,1x128,128x128,f32
`

func TestAListMixesDenseAndFP8Rows(t *testing.T) {
	result := read(t, mixedList)
	expect(t, result, "1x2x3:bf16:nn ×1", "1x2x3:e4m3:nn ×2", "1x2x3:e5m2:nn:type_b=e4m3:scale_a=row:out=f16 ×1",
		"1x2x3:e4m3:nn:scale_a=1x128:scale_b=128x128:out=f32 ×1")
	if diff := cmp.Diff(result.Items, read(t, written(t, result.Items)).Items); diff != "" {
		t.Error(diff)
	}
}

func TestTheFP8ColumnsAreWrittenOnlyIfAShapeNeedsThem(t *testing.T) {
	const dense = ",,1,2,3,1,bf16,bf16,false,false,3,2,2,3,6,2,none,1"
	items := read(t, mixedList).Items
	for count, want := range map[int]string{
		1: workload.DenseColumns.Header() + dense + "\n",
		2: workload.FP8Columns.Header() + dense + ",,,\n,,1,2,3,1,e4m3,bf16,false,false,3,2,2,3,6,2,none,2,e4m3,tensor,tensor\n",
	} {
		if diff := cmp.Diff(want, written(t, items[:count])); diff != "" {
			t.Error(diff)
		}
	}
}

func TestFrameworksNamesOfFP8TypesAndScalingsAreRead(t *testing.T) {
	for want, rows := range map[string][]string{
		"e4m3:nn": {
			"E4M3,,", "fp8,,", "float8_e4m3fn,,", "torch.float8_e4m3fn,,", "fp8_e4m3,,", "F8_E4M3,,", "f8E4M3FN,,", "FP8-E4M3,,",
			"e4m3,per_tensor,TensorWise",
		},
		"e5m2:nn":                               {"e5m2,,", "torch.float8_e5m2,,", "fp8e5m2,,"},
		"e4m3:nn:scale_a=row:scale_b=row":       {"fp8,Row,per-row", "fp8,rowwise,row-wise"},
		"e4m3:nn:scale_a=1x128:scale_b=128x128": {"fp8,1×128,128 X 128", "fp8,BlockWise1x128,BlockWise128x128"},
	} {
		for _, row := range rows {
			expect(t, read(t, "m,n,k,dtype,scale_a,scale_b\n1,2,3,"+row), "1x2x3:"+want+" ×1")
		}
	}
}

func TestAColumnMajorListSwapsItsTypesAndScales(t *testing.T) {
	const text = "m,n,k,transa,dtype,type_b,scale_a,scale_b\n6,2,4,T,e4m3,e5m2,128x128,1x128\n6,2,4,T,e5m2,,row,\n"
	got, err := Read(strings.NewReader(text), Options{ColumnMajor: true})
	if err != nil {
		t.Fatal(err)
	}
	expect(t, got, "2x6x4:e5m2:nt:type_b=e4m3:scale_a=1x128:scale_b=128x128 ×1", "2x6x4:e5m2:nt:scale_b=row ×1")
}

func TestAMistakeInAnFP8RowIsNamed(t *testing.T) {
	const start = "m,n,k,dtype,type_b,scale_a,scale_b\n1,2,3,"
	expectErrors(t, map[string]string{
		start + "float8_e4m3fnuz,,,": `line 2: dtype: type "float8_e4m3fnuz": AMD's fnuz types`,
		start + "e4m3,e5m2fnuz,,":    `line 2: type_b: type "e5m2fnuz": AMD's fnuz types`,
		start + "float8_e8m0fnu,,,":  `type "float8_e8m0fnu" is none of`,
		start + "mxfp8,,,":           `type "mxfp8" is none of`,
		start + "e4m3,bf16,,":        "only the FP8 types can be mixed",
		start + ",,row,":             "only FP8 has scales",
		start + "e4m3,,Per Block,":   `scaling "Per Block" is none of tensor, row, 1x128, 128x128`,
		start + "e4m3,,1x32,":        `scaling "1x32" is none of`,
		start + "e4m3,,128x128,":     "ScaleA is 128x128, which is for B only",
	})
}
