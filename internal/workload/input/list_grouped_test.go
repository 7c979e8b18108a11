package input

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/gemmtune/gemmtune/internal/workload"
)

const groupedList = `m,n,k,dtype,trans_a,scale_b,groups,group
1,2,3,,,,,
1,2,3,,,,0,
1,2,3,,,,4,experts
1,2,3,,true,,4,
1,2,3,e4m3,,row,1,
1,2,3,e4m3,,,,
`

func TestAListMixesGroupedRowsWithOthers(t *testing.T) {
	result := read(t, groupedList)
	expect(t, result, "1x2x3:bf16:nn ×2", "1x2x3:bf16:nn:groups=4 ×1", "1x2x3:bf16:tn:groups=4 ×1",
		"1x2x3:e4m3:nn:scale_b=row:groups=1 ×1", "1x2x3:e4m3:nn ×1")
	if diff := cmp.Diff(result.Items, read(t, written(t, result.Items)).Items); diff != "" {
		t.Error(diff)
	}
	expect(t, read(t, `[{"m":1,"n":2,"k":3,"group":"8","Groups":4},{"m":1,"n":2,"k":3,"groups":null}]`),
		"1x2x3:bf16:nn:groups=4 ×1", "1x2x3:bf16:nn ×1")
}

func TestGroupsIsWrittenLastAndOnlyIfAShapeNeedsIt(t *testing.T) {
	const cells = "1,2,3,1,bf16,bf16,false,false,3,2,2,3,6,2,none,"
	items := read(t, groupedList).Items
	for count, want := range map[int]string{
		1: workload.DenseColumns.Header() + ",," + cells + "2\n",
		2: strings.TrimSpace(workload.FP8Columns.Header()) + ",groups\n,," + cells + "2,,,,\n,experts," + cells + "1,,,,4\n",
	} {
		if diff := cmp.Diff(want, written(t, items[:count])); diff != "" {
			t.Error(diff)
		}
	}
}

func TestANumberInTheColumnGroupGetsOneWarning(t *testing.T) {
	const warning = `the column group is only a label, so "128" there does not make a shape grouped: ` +
		"for a number of experts, name the column groups"
	expect(t, read(t, "m,n,k,group\n1,2,3,128\n1,2,3,8\n"), "1x2x3:bf16:nn ×2", warning)
	expect(t, read(t, `{"m":1,"n":2,"k":3,"group":128}`), "1x2x3:bf16:nn ×1", warning)

	expect(t, read(t, "m,n,k,group\n1,2,3,t128\n1,2,3,4096\n1,2,3,0\n"), "1x2x3:bf16:nn ×3")
	expect(t, read(t, "m,n,k,group,groups\n1,2,3,128,\n"), "1x2x3:bf16:nn ×1")
}

func TestAMistakeInAGroupedRowIsNamed(t *testing.T) {
	expectErrors(t, map[string]string{
		"m,n,k,groups\n1,2,3,decode":                 "a label belongs in the column group",
		"m,n,k,groups\n1,2,3,-1":                     `line 2: groups: "-1" is not a whole number`,
		"m,n,k,groups\n1,2,3,1025":                   "over the limit of 1024",
		"m,n,k,groups,batch\n1,2,3,4,2":              "cannot also be a batch",
		"m,n,k,groups,stride_b\n1,2,3,4,0":           "groups that share their weights",
		"m,n,k,groups,trans_a,stride_c\n1,2,3,4,T,0": "every group would write the same C",
		"m,n,k,experts\n1,2,3,4":                     "scale_b,groups,notes",
	})

	_, err := Read(strings.NewReader(groupedList), Options{ColumnMajor: true})
	if err == nil || !strings.Contains(err.Error(), "line 4: a grouped shape has no column-major form") {
		t.Errorf("got %v", err)
	}
}
