package workload

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/gemmtune/gemmtune/gemm"
)

const appendedHeader = "m,n,k,batch,dtype,out_dtype,trans_a,trans_b,lda,ldb,ldc,stride_a,stride_b,stride_c,epilogue,count\n"

// Append adds the shapes and counts of some items to a CSV file that it made, or makes one.
// It does so in one write, so that processes can share the file.
func Append(path string, items []Item) (err error) {
	if len(items) == 0 {
		return nil
	}
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file", path)
	}
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o666)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	var text bytes.Buffer
	switch start, err := io.ReadAll(io.NewSectionReader(file, 0, int64(len(appendedHeader)))); {
	case err != nil:
		return err
	case len(start) == 0:
		text.WriteString(appendedHeader) // two may both do so, which [ReadCSV] allows
	case string(start) != appendedHeader:
		return fmt.Errorf("%s holds something other than recorded shapes", path)
	}
	for _, it := range items {
		s := it.Shape.Canonical()
		fmt.Fprintf(&text, "%d,%d,%d,%d,%v,%v,%t,%t,%d,%d,%d,%s,%s,%d,%v,%d\n", s.M, s.N, s.K, s.Batch, s.Type, s.Out, s.TransA, s.TransB,
			s.LDA, s.LDB, s.LDC, strideCell(s.StrideA), strideCell(s.StrideB), s.StrideC, s.Epilogue, it.Count)
	}
	_, err = file.Write(text.Bytes())
	return err
}

// strideCell is the inverse of inputStride. An empty matrix's stride is zero too, and is left out.
func strideCell(stride int) string {
	switch stride {
	case gemm.Broadcast:
		return "0"
	case 0:
		return ""
	}
	return fmt.Sprint(stride)
}
