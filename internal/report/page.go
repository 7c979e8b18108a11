package report

import (
	"embed"
	"html/template"
	"io"
	"strconv"

	"github.com/gemmtune/gemmtune/internal/workload"
)

// These limits keep the page of the largest workload to a few megabytes. The totals and plots cover all of it.
const (
	maxEntrants = 10_000 // in all the races shown
	maxRows     = 2000   // in any list
	maxGroups   = 100
)

//go:embed page.html page.css
var files embed.FS

var layout = template.Must(template.New("").Funcs(template.FuncMap{
	"count": count, "duration": duration, "percent": percent, "rate": rate, "symbol": symbol,
	"tally": tally, "text": text, "times": times,
	"larger": func(t Times) float64 { return max(t.Before, t.After) },
}).ParseFS(files, "page.html", "page.css"))

// page is a report as its template needs it.
type page struct {
	*Report
	entries []*entry
	// Races counts the entries, from the first on, whose races are shown.
	Races int
}

// entry is a row on the page. It has an anchor if its race is shown.
type entry struct {
	Row
	Anchor string
}

// WriteHTML writes the page.
func (r *Report) WriteHTML(w io.Writer) error {
	return layout.ExecuteTemplate(w, "page.html", pageOf(r))
}

func pageOf(r *Report) page {
	p, entrants := page{Report: r}, 0
	for i, row := range r.Rows {
		e := &entry{Row: row}
		if entrants += len(row.Race.Entrants); entrants <= maxEntrants && i < maxRows {
			p.Races++
			e.Anchor = "race-" + strconv.Itoa(p.Races)
		}
		p.entries = append(p.entries, e)
	}
	return p
}

// excerpt is the start of a list, and the length of the rest.
type excerpt[T any] struct {
	Shown []T
	More  int
}

func excerptOf[T any](all []T, limit int) excerpt[T] {
	limit = min(limit, len(all))
	return excerpt[T]{all[:limit], len(all) - limit}
}

func (p page) RacedList() []*entry                 { return p.entries[:p.Races] }
func (p page) OtherList() excerpt[*entry]          { return excerptOf(p.entries[p.Races:], maxRows-p.Races) }
func (p page) GroupList() excerpt[Total]           { return excerptOf(p.Groups(), maxGroups) }
func (p page) MissingList() excerpt[workload.Item] { return excerptOf(p.Missing, maxRows) }
