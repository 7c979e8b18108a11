package report

import (
	"embed"
	"html/template"
	"io"
	"strconv"

	"github.com/gemmtune/gemmtune/internal/workload"
)

// These limits keep the page of even the largest workload to a few megabytes. They shorten only the lists: the totals
// and the plots still cover the whole workload.
const (
	maxEntrants = 10_000 // summed over all the races that are shown
	maxRows     = 2000   // in each list of shapes
	maxGroups   = 100
)

//go:embed page.html page.css
var templateFiles embed.FS

var templateFuncs = template.FuncMap{
	"count":       count,
	"duration":    duration,
	"familyStyle": familyStyle,
	"longerTime":  func(t Times) float64 { return max(t.Before, t.After) },
	"percent":     percent,
	"rate":        rate,
	"ratio":       ratio,
	"sanitize":    sanitize,
	"shortCount":  shortCount,
}

var pageTemplate = template.Must(template.New("").Funcs(templateFuncs).ParseFS(templateFiles, "page.html", "page.css"))

// page is the data of the template page.html, which calls its exported methods.
type page struct {
	*Report
	rows       []*pageRow // one for each of the report's Rows, in the same order
	racesShown int        // the page shows the races of this many rows, from the first
}

// pageRow is a row of the report as it appears on the page.
type pageRow struct {
	Row
	Anchor string // the HTML id of the row's race, or "" if the race is not shown
}

// WriteHTML writes the report as a self-contained HTML page.
func (r *Report) WriteHTML(w io.Writer) error {
	return pageTemplate.ExecuteTemplate(w, "page.html", newPage(r))
}

// newPage lays out a report, and shows the races of as many of the costliest shapes as the limits allow.
func newPage(r *Report) page {
	p := page{Report: r}
	entrants := 0
	for i, row := range r.Rows {
		onPage := &pageRow{Row: row}
		entrants += len(row.Race.Entrants)
		if entrants <= maxEntrants && i < maxRows {
			p.racesShown++
			onPage.Anchor = "race-" + strconv.Itoa(p.racesShown)
		}
		p.rows = append(p.rows, onPage)
	}
	return p
}

// excerpt is a list that has been cut to a limit.
type excerpt[T any] struct {
	Shown []T
	More  int // the number of elements that were cut
}

func newExcerpt[T any](all []T, limit int) excerpt[T] {
	shown := min(limit, len(all))
	return excerpt[T]{Shown: all[:shown], More: len(all) - shown}
}

// RowsWithRaces returns the rows whose races are shown.
func (p page) RowsWithRaces() []*pageRow { return p.rows[:p.racesShown] }

// RowsWithoutRaces returns the remaining rows, cut so that the page lists at most maxRows in all.
func (p page) RowsWithoutRaces() excerpt[*pageRow] {
	return newExcerpt(p.rows[p.racesShown:], maxRows-p.racesShown)
}

// GroupList returns the totals of the costliest groups.
func (p page) GroupList() excerpt[Total] { return newExcerpt(p.Groups(), maxGroups) }

// MissingList returns the first of the shapes that have no decision.
func (p page) MissingList() excerpt[workload.Item] { return newExcerpt(p.Missing, maxRows) }
