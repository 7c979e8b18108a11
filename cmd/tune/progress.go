package main

import (
	"io"
	"os"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"github.com/gemmtune/gemmtune/gemm"
)

const progressBarWidth = 20

// progress shows how far a command has got through its shapes. On a terminal it draws a bar with the time left,
// and elsewhere it prints one line for each shape. It ignores errors, since failing to draw should not stop work.
type progress struct {
	console
	bar *progressbar.ProgressBar // nil until the first shape starts on a terminal
}

func newProgress(c console) *progress { return &progress{console: c} }

// startShape shows that work has begun on a shape, given how many of the total were started before it.
func (p *progress) startShape(shape gemm.Shape, started, total int) {
	if !canDrawBar(p.log) {
		p.notef("[%d/%d] %v", started+1, total, shape)
		return
	}

	if p.bar == nil {
		p.bar = progressbar.NewOptions(total,
			progressbar.OptionSetWriter(p.log),
			progressbar.OptionShowCount(),
			progressbar.OptionSetWidth(progressBarWidth),
			progressbar.OptionShowDescriptionAtLineEnd(),
			progressbar.OptionClearOnFinish(),
		)
	}
	p.bar.Describe(shape.String())
	_ = p.bar.Set(started)
}

// printLine erases the bar, and prints a line of the log in its place.
func (p *progress) printLine(line string) {
	p.clear()
	p.notef("%s", line)
}

// clear erases the bar, to make room for other output.
func (p *progress) clear() {
	if p.bar != nil {
		_ = p.bar.Clear()
	}
}

// canDrawBar reports whether w is a terminal that can redraw a line.
func canDrawBar(w io.Writer) bool {
	file, isFile := w.(*os.File)
	return isFile && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb"
}
