package job

import (
	"cmp"
	"fmt"
	"strconv"
)

// ShardFromEnvironment returns the shard that a Slurm job array or a Kubernetes indexed Job assigns to this
// process, and a notice to show the user. Outside those schedulers it returns the whole job and no notice.
func ShardFromEnvironment(getenv func(string) string) (shard Shard, notice string, err error) {
	env := &numberReader{getenv: getenv}
	var scheduler string
	switch {
	case getenv("SLURM_ARRAY_TASK_ID") != "":
		scheduler = "Slurm array"
		shard, err = slurmShard(env)
	case getenv("JOB_COMPLETION_INDEX") == "":
		return Shard{}, "", nil
	case getenv("JOB_COMPLETIONS") == "": // Kubernetes does not set this variable itself
		return Shard{}, "This pod of an indexed Job will tune every shape. " +
			"Set JOB_COMPLETIONS to the number of pods to divide the shapes between them.", nil
	default:
		scheduler = "indexed Job"
		shard.Index = env.number("JOB_COMPLETION_INDEX", "")
		shard.Count = env.number("JOB_COMPLETIONS", "")
	}

	// A malformed variable is reported first, because it would explain any other error.
	if err := cmp.Or(env.err, err); err != nil {
		return Shard{}, "", err
	}
	if shard.Index >= shard.Count {
		return Shard{}, "", fmt.Errorf("the %s has %d tasks, but this task's index, counted from 0, is %d",
			scheduler, shard.Count, shard.Index)
	}
	notice = fmt.Sprintf("Tuning shard %d/%d, from this task's position in the %s.", shard.Index, shard.Count, scheduler)
	return shard, notice, nil
}

// slurmShard returns this task's position in a Slurm job array. The position follows from the task's ID only if
// the IDs are evenly spaced, as in --array=10-18:4 and unlike --array=1,2,7.
func slurmShard(env *numberReader) (Shard, error) {
	id := env.number("SLURM_ARRAY_TASK_ID", "")
	count := env.number("SLURM_ARRAY_TASK_COUNT", "")
	first := env.number("SLURM_ARRAY_TASK_MIN", "0")
	step := max(env.number("SLURM_ARRAY_TASK_STEP", "1"), 1)
	expectedLast := first + (count-1)*step
	last := env.number("SLURM_ARRAY_TASK_MAX", strconv.Itoa(expectedLast))

	if last != expectedLast || id < first || (id-first)%step != 0 {
		return Shard{}, fmt.Errorf("the IDs of the %d tasks in the Slurm array are not evenly spaced", count)
	}
	return Shard{Index: (id - first) / step, Count: count}, nil
}

// numberReader reads whole numbers from environment variables, and remembers the first error.
type numberReader struct {
	getenv func(string) string
	err    error
}

// number parses the value of a variable, or the fallback if the variable is empty.
func (r *numberReader) number(name, fallback string) int {
	const bits = 31 // so that the result fits an int on every platform
	value := r.getenv(name)
	n, err := strconv.ParseUint(cmp.Or(value, fallback), 10, bits)
	if err != nil && r.err == nil {
		r.err = fmt.Errorf("$%s is %q, which is not a whole number", name, value)
	}
	return int(n)
}
