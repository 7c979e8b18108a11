package workload

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"

	"github.com/gemmtune/gemmtune/gemm"
)

const (
	appendedHeader = "m,n,k,batch,dtype,out_dtype,trans_a,trans_b,lda,ldb,ldc,stride_a,stride_b,stride_c,epilogue,count\n"
	// Header is the first line that [WriteCSV] writes.
	Header = "name,group," + appendedHeader
)

// WriteCSV writes items with every column filled in, so that they read back the same.
func WriteCSV(w io.Writer, items []Item) error {
	table := csv.NewWriter(w)
	rows := [][]string{strings.Split(strings.TrimSpace(Header), ",")}
	for _, it := range items {
		rows = append(rows, append([]string{escape(it.Name), escape(it.Group)}, strings.Split(figures(it), ",")...))
	}
	return table.WriteAll(rows)
}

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
		text.WriteString(appendedHeader) // two may both do so, which the reader allows
	case string(start) != appendedHeader:
		return fmt.Errorf("%s holds something other than recorded shapes", path)
	}
	for _, it := range items {
		fmt.Fprintln(&text, figures(it))
	}
	_, err = file.Write(text.Bytes())
	return err
}

// figures returns the cells under appendedHeader.
func figures(it Item) string {
	s := it.Shape.Canonical()
	return fmt.Sprintf("%d,%d,%d,%d,%v,%v,%t,%t,%d,%d,%d,%s,%s,%d,%v,%d", s.M, s.N, s.K, s.Batch, s.Type, s.Out, s.TransA, s.TransB,
		s.LDA, s.LDB, s.LDC, strideCell(s.StrideA), strideCell(s.StrideB), s.StrideC, s.Epilogue, it.Count)
}

// strideCell writes a broadcast as 0, as cuBLAS does. An empty matrix's stride is zero too, and is left out.
func strideCell(stride int) string {
	switch stride {
	case gemm.Broadcast:
		return "0"
	case 0:
		return ""
	}
	return fmt.Sprint(stride)
}

// A spreadsheet runs a cell that starts like a formula, and in many countries it starts a cell at each semicolon.
// An apostrophe makes that text. It also keeps a name from being read back as a comment.
const active = `[ "]*[-=+@#/'＝＋－＠]`

var (
	unescaped = regexp.MustCompile(`(^|;)(` + active + `)`)
	escaped   = regexp.MustCompile(`(^|;)'(` + active + `)`)
)

func escape(text string) string { return unescaped.ReplaceAllString(text, "$1'$2") }

// Unescape returns the name or group that [WriteCSV] wrote as a cell.
func Unescape(cell string) string { return escaped.ReplaceAllString(cell, "$1$2") }
