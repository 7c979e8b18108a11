package main

import (
	"github.com/spf13/cobra"

	"github.com/gemmtune/gemmtune/internal/workload"
)

func shapesCommand(c console) *cobra.Command {
	var in inputs
	cmd := &cobra.Command{
		Use:   "shapes [INPUT...]",
		Short: "Print the shapes of some inputs as CSV",
		Long: "Print the shapes of some inputs as CSV, each once and with every column filled in. It needs no GPU.\n\n" +
			"An input is a list of shapes (CSV, TSV, JSON or JSON Lines), a Hugging Face config.json, a cuBLASLt log\n" +
			"or a file of PyTorch's TunableOp. The file - is standard input.",
		Example: "  tune shapes config.json --tokens 1,8,64..4096 --tp 2\n  tune shapes --preset gpt2 --tokens 8192 --training\n" +
			"  CUBLASLT_LOG_LEVEL=2 python serve.py | tune shapes - > shapes.csv",
		RunE: func(cmd *cobra.Command, files []string) error {
			items, err := in.read(cmd.Context(), c, files)
			if err != nil {
				return err
			}
			if len(items) == 0 {
				return usagef("there is nothing to print: give a file, --preset or --shape")
			}
			return workload.WriteCSV(c.out, items)
		},
	}
	in.addFlags(cmd)
	return cmd
}
