package main

import (
	"github.com/spf13/cobra"

	"github.com/gemmtune/gemmtune/internal/workload"
)

const shapesHelp = `Print the GEMM shapes in the inputs as CSV. This needs no GPU.

Each distinct shape appears once, with every column filled in. The columns type_b, scale_a and
scale_b appear only if some shape is FP8 or grouped, and groups only if some shape is grouped. The
output is itself a valid INPUT.` + inputHelp

const shapesExample = `  # List one GPU's GEMMs for a Hugging Face model that is split over two GPUs.
  tune shapes config.json --tokens 1,8,64..4096 --tp 2

  # List the GEMMs that vLLM runs for a checkpoint on 2, 4 or 8 GPUs.
  tune shapes ./checkpoint --framework vllm --tp 2,4,8

  # List the forward and backward GEMMs of a built-in model.
  tune shapes --preset gpt2 --tokens 8192 --training

  # Record the GEMMs that a program calls.
  CUBLASLT_LOG_LEVEL=2 python serve.py | tune shapes - > shapes.csv`

func shapesCommand(c console) *cobra.Command {
	var in inputs
	cmd := &cobra.Command{
		Use:     "shapes [INPUT...]",
		Short:   "Print the shapes in a list, a model or a log as CSV",
		Long:    shapesHelp,
		Example: shapesExample,
		RunE: func(cmd *cobra.Command, files []string) error {
			items, err := in.read(cmd.Context(), c, files)
			if err != nil {
				return err
			}
			if len(items) == 0 {
				return usagef("there is nothing to print: give an input file, --preset or --shape")
			}
			return workload.WriteCSV(c.out, items)
		},
	}
	in.addFlags(cmd)
	return cmd
}
