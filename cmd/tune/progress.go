package main

import (
	"os"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"github.com/gemmtune/gemmtune/gemm"
)

// progress shows a bar on a terminal, and elsewhere a line a shape.
type progress struct {
	console
	bar          *progressbar.ProgressBar
	begun, total int
}

func newProgress(c console, total int) *progress {
	p := &progress{console: c, total: total}
	if file, ok := c.log.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		p.bar = progressbar.NewOptions(total, progressbar.OptionSetWriter(file), progressbar.OptionShowCount(),
			progressbar.OptionSetPredictTime(false), progressbar.OptionClearOnFinish())
	}
	return p
}

// begin announces the next shape. Failing to draw is no reason to stop work.
func (p *progress) begin(shape gemm.Shape) {
	if p.bar != nil {
		p.bar.Describe(shape.String())
		_ = p.bar.Set(p.begun)
	} else {
		p.notef("[%d/%d] %v", p.begun+1, p.total, shape)
	}
	p.begun++
}

// clear makes room for other output.
func (p *progress) clear() {
	if p.bar != nil {
		_ = p.bar.Clear()
	}
}
