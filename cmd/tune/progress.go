package main

import (
	"os"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"github.com/gemmtune/gemmtune/gemm"
)

// progress shows a bar with the time left on a terminal, and elsewhere a line a shape.
// Failing to draw is no reason to stop work.
type progress struct {
	console
	bar *progressbar.ProgressBar
}

func newProgress(c console) *progress { return &progress{console: c} }

// begin announces a shape that has that many before it.
func (p *progress) begin(shape gemm.Shape, begun, total int) {
	file, isFile := p.log.(*os.File)
	if !isFile || !term.IsTerminal(int(file.Fd())) || os.Getenv("TERM") == "dumb" {
		p.notef("[%d/%d] %v", begun+1, total, shape)
		return
	}
	if p.bar == nil {
		p.bar = progressbar.NewOptions(total, progressbar.OptionSetWriter(file), progressbar.OptionShowCount(),
			progressbar.OptionSetWidth(20), progressbar.OptionShowDescriptionAtLineEnd(), progressbar.OptionClearOnFinish())
	}
	p.bar.Describe(shape.String())
	_ = p.bar.Set(begun)
}

// note prints a line of the log in the bar's place.
func (p *progress) note(line string) {
	p.clear()
	p.notef("%s", line)
}

// clear makes room for other output.
func (p *progress) clear() {
	if p.bar != nil {
		_ = p.bar.Clear()
	}
}
