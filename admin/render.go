package admin

import (
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"fmt"
	"html/template"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/doorstep/doorstep"
)

var (
	//go:embed page.html
	pageText string
	//go:embed page.css
	style string

	styleHash      = sha256.Sum256([]byte(style))
	securityPolicy = "default-src 'none'; img-src data:; form-action 'self'; frame-ancestors 'none'; style-src 'sha256-" +
		base64.StdEncoding.EncodeToString(styleHash[:]) + "'"

	pageTemplate = template.Must(template.New("page").Funcs(template.FuncMap{
		"style":    func() template.CSS { return template.CSS(style) }, //nolint:gosec // our own file
		"percent":  percent,
		"number":   func(n uint64) string { return number(float64(n)) },
		"bytes":    func(n uint64) string { return bytes(float64(n)) },
		"size":     func(n int) string { return bytes(float64(n)) },
		"duration": duration,
		"p99":      p99,
		"clock":    clock,
		"multiple": multiple,
		"graphs":   graphs,
		"line":     line,
		"join":     strings.Join,
	}).Parse(pageText))
)

func clock(t time.Time) string { return t.Local().Format(time.TimeOnly) }

// When returns a time of day, and how long before the report that was.
func (r *report) When(t time.Time) string {
	return fmt.Sprintf("%s (%v ago)", clock(t), r.Time.Sub(t).Round(time.Second))
}

func percent(share float64) string {
	if share == none {
		return "–"
	}
	return strconv.FormatFloat(100*share, 'f', 1, 64) + "%"
}

func multiple(n float64) string {
	if n == none {
		return "–"
	}
	return number(n)
}

func number(n float64) string {
	if n >= 10_000 {
		return scaled(n, 1000, "", "k", "M", "G", "T")
	}
	return strings.TrimSuffix(strconv.FormatFloat(n, 'f', 1, 64), ".0")
}

func bytes(n float64) string { return scaled(n, 1024, " B", " KiB", " MiB", " GiB", " TiB") }

func scaled(n, step float64, units ...string) string {
	for ; n >= step && len(units) > 1; n /= step {
		units = units[1:]
	}
	return number(n) + units[0]
}

func duration(d time.Duration) string {
	switch {
	case d >= 10*time.Second:
		return d.Round(time.Second).String()
	case d >= 10*time.Millisecond:
		return d.Round(time.Millisecond).String()
	}
	return d.Round(10 * time.Microsecond).String()
}

// p99 returns what the histogram says of the time that 99 runs in 100 keep within.
func p99(t doorstep.RunTimes) string {
	bounds := slices.Sorted(maps.Keys(t.AtMost))
	for _, bound := range bounds {
		if t.AtMost[bound]*100 >= t.Count*99 {
			return "≤ " + bound.String()
		}
	}
	return "> " + bounds[len(bounds)-1].String()
}

type graph struct{ Title, Latest, Top, Line, From, To string }

// graphs needs at least one point.
func graphs(points []point) []graph {
	of := func(title string, format func(float64) string, value func(point) float64) graph {
		values, top := make([]float64, len(points)), 1.0
		for i, p := range points {
			values[i] = value(p)
			top = max(top, values[i])
		}
		end := points[len(points)-1].Time
		return graph{title, format(values[len(values)-1]), format(top), line(values, top), clock(end.Add(-(maxPoints - 1) * interval)), clock(end)}
	}
	return []graph{
		of("Requests a second", number, func(p point) float64 { return p.RequestsPerSecond }),
		of("Hit rate", percent, func(p point) float64 { return p.HitRate }),
		of("Handler runs a second", number, func(p point) float64 { return p.RunsPerSecond }),
		of("Refusals a second", number, func(p point) float64 { return p.RefusalsPerSecond }),
		of("Handlers running", number, func(p point) float64 { return float64(p.Running) }),
		of("Memory", bytes, func(p point) float64 { return float64(p.MemoryBytes) }),
	}
}

// line returns an SVG path through the values, in a box of maxPoints-1 by 100. The latest is at the right edge.
func line(values []float64, top float64) string {
	var path strings.Builder
	for i, v := range values {
		x, y := maxPoints-len(values)+i, 100-100*v/top
		switch {
		case v == none:
		case i == 0 || values[i-1] == none:
			fmt.Fprintf(&path, "M%d %.0fh0", x, y) // a dot, if no line follows
		default:
			fmt.Fprintf(&path, "L%d %.0f", x, y)
		}
	}
	return path.String()
}
