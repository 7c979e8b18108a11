package job

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/workload"
)

// What a byte moved, and a launch, cost on a recent GPU, in operations. They only order shapes.
const byteCost, launchCost = 250, 2e9

// cost is a rough time for one GEMM.
func cost(s gemm.Shape) float64 { return launchCost + max(s.FLOPs(), byteCost*workload.LeastBytes(s)) }

// Shard is one of Count parts of a job, from 0. The zero value is the whole.
type Shard struct{ Index, Count int }

// Of returns the shard's shapes, those that cost the workload most first. They are dealt in that order,
// which does not depend on the items', so each shard gets a fair part and no two get the same shape.
func (s Shard) Of(items []workload.Item) (shapes []gemm.Shape) {
	type ranked struct {
		shape      gemm.Shape
		key        string
		each, runs float64
	}
	var all []ranked
	for _, it := range items {
		all = append(all, ranked{it.Shape, it.Shape.String(), cost(it.Shape), float64(it.Count)})
	}
	slices.SortFunc(all, func(a, b ranked) int {
		return cmp.Or(cmp.Compare(b.each*b.runs, a.each*a.runs), cmp.Compare(b.each, a.each), cmp.Compare(a.key, b.key))
	})
	for i, r := range all {
		if i%max(s.Count, 1) == s.Index {
			shapes = append(shapes, r.shape)
		}
	}
	return shapes
}

// ParseShard reads "i/n". Shard n is shard 0, so that i may run from 0 or from 1.
func ParseShard(text string) (Shard, error) {
	index, count, _ := strings.Cut(text, "/")
	i, indexErr := strconv.Atoi(index)
	n, countErr := strconv.Atoi(count)
	if indexErr != nil || countErr != nil || n < 1 || i < 0 || i > n {
		return Shard{}, fmt.Errorf("%q is not i/n, with n of 1 or more and i from 0 to n", text)
	}
	return Shard{i % n, n}, nil
}

// ScheduledShard returns the shard that a Slurm array or a Kubernetes indexed Job gives this process,
// and a remark for the user. Elsewhere it returns the whole, and no remark.
func ScheduledShard(getenv func(string) string) (s Shard, remark string, err error) {
	number := func(name, otherwise string) int {
		n, bad := strconv.ParseUint(cmp.Or(getenv(name), otherwise), 10, 31)
		if bad != nil && err == nil {
			err = fmt.Errorf("$%s is %q, which is no whole number", name, getenv(name))
		}
		return int(n)
	}
	var source string
	switch {
	case getenv("SLURM_ARRAY_TASK_ID") != "":
		id, count := number("SLURM_ARRAY_TASK_ID", ""), number("SLURM_ARRAY_TASK_COUNT", "")
		first, step := number("SLURM_ARRAY_TASK_MIN", "0"), max(number("SLURM_ARRAY_TASK_STEP", "1"), 1)
		if last := first + (count-1)*step; number("SLURM_ARRAY_TASK_MAX", strconv.Itoa(last)) != last || id < first || (id-first)%step != 0 {
			return s, "", cmp.Or(err, fmt.Errorf("the %d tasks of the Slurm array are not evenly spaced", count))
		}
		s, source = Shard{(id - first) / step, count}, "Slurm array"
	case getenv("JOB_COMPLETION_INDEX") == "":
		return s, "", nil
	case getenv("JOB_COMPLETIONS") == "": // which Kubernetes does not set itself
		return s, "This pod of an indexed Job tunes every shape. Set JOB_COMPLETIONS for the pods to share them.", nil
	default:
		s, source = Shard{number("JOB_COMPLETION_INDEX", ""), number("JOB_COMPLETIONS", "")}, "indexed Job"
	}
	if err == nil && s.Index >= s.Count {
		err = fmt.Errorf("the %s has %d tasks, and this would be number %d from 0", source, s.Count, s.Index)
	}
	return s, fmt.Sprintf("This is shard %d/%d, by its place in the %s.", s.Index, s.Count, source), err
}
