package main

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gemmtune/gemmtune/internal/workload/model"
)

// modelFlags holds the flags that say how a model is run.
type modelFlags struct {
	tokens    string
	tp        gpuCounts
	ep        int
	training  bool
	dtype     string
	framework string
}

func (f *modelFlags) addFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.framework, "framework", "",
		"for a model, the `program` that runs it, which decides fusion, FP8 and grouping: "+strings.Join(model.FrameworkNames, " or "))
	completeFlag(cmd, "framework", model.FrameworkNames)
	flags.StringVar(&f.tokens, "tokens", "1,16,128,1024,4096",
		"for a model, the tokens in one pass, as a `list` of counts and ranges such as 1,8,64..4096; if given, it also widens a log or a miss file")
	f.tp = gpuCounts{1}
	flags.Var(&f.tp, "tp", "for a model, the number of `GPUs` that share it by tensor parallelism, or a list such as 2,4,8")
	flags.IntVar(&f.ep, "ep", 1, "for a model, the number of `GPUs` among which its experts are dealt out")
	flags.BoolVar(&f.training, "training", false,
		"for a model, add the backward GEMMs: each layer's input and weight gradients")
	flags.StringVar(&f.dtype, "dtype", "",
		"the element `type` of a model's GEMMs, and of a list's if it has no column for that, such as f16 (default the model's own, or bf16)")
}

// options checks the flags, and returns what they say.
func (f *modelFlags) options() (o model.Options, err error) {
	o = model.Options{TensorParallel: f.tp, ExpertParallel: f.ep, Training: f.training}
	if o.Tokens, err = model.ParseTokens(f.tokens); err != nil {
		return o, usagef("--tokens: %w", err)
	}
	if f.dtype != "" {
		if o.Type, err = model.ParseType(f.dtype); err != nil {
			return o, usagef("--dtype: %w", err)
		}
	}
	if f.framework != "" {
		if o.Framework, err = model.ParseFramework(f.framework); err != nil {
			return o, usagef("--framework: %w", err)
		}
	}

	switch {
	case slices.Min(f.tp) < 1:
		return o, usagef("--tp must be at least 1, not %d", slices.Min(f.tp))
	case f.ep < 1:
		return o, usagef("--ep must be at least 1, not %d", f.ep)
	case o.Training && o.Framework == model.VLLM:
		return o, usagef("--training does not go with --framework vllm, which only runs inference")
	case o.Training && o.Type.HasScales():
		return o, usagef("--training does not go with --dtype %s, because the gradients' types and scales depend on "+
			"the training recipe: record a cuBLASLt log of the program instead", f.dtype)
	}
	return o, nil
}

// gpuCounts is the value of a flag that lists numbers of GPUs. The flag was released as an int, so it keeps that
// type's name and syntax, and a second use of it replaces the first.
type gpuCounts []int

func (gpuCounts) Type() string { return "int" }

func (g gpuCounts) String() string {
	var words []string
	for _, count := range g {
		words = append(words, strconv.Itoa(count))
	}
	return strings.Join(words, ",")
}

func (g *gpuCounts) Set(list string) error {
	var counts gpuCounts
	for word := range strings.SplitSeq(list, ",") {
		count, err := strconv.ParseInt(strings.TrimSpace(word), 0, strconv.IntSize)
		if err != nil {
			return fmt.Errorf("%.40q is not a whole number", word)
		}
		if !slices.Contains(counts, int(count)) {
			counts = append(counts, int(count))
		}
	}
	*g = counts
	return nil
}
