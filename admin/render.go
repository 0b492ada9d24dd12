package admin

import (
	"cmp"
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
		"reasons":  reasons,
		"graphs":   graphs,
		"line":     line,
		"join":     strings.Join,
	}).Parse(pageText))
)

func percent(share float64) string { return strconv.FormatFloat(100*share, 'f', 1, 64) + "%" }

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

type reason struct {
	Outcome doorstep.Outcome
	Reason  string
	Count   uint64
}

// reasons returns why requests did not hit, the most frequent first.
func reasons(c doorstep.Counts) (list []reason) {
	for outcome, counts := range map[doorstep.Outcome]map[string]uint64{doorstep.Miss: c.MissReasons, doorstep.Bypass: c.Bypasses, doorstep.Refused: c.Refusals} {
		for why, n := range counts {
			list = append(list, reason{outcome, why, n})
		}
	}
	slices.SortFunc(list, func(a, b reason) int {
		return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.Reason, b.Reason), cmp.Compare(a.Outcome, b.Outcome))
	})
	return list
}

type graph struct{ Title, Latest, Top, Line string }

func graphs(points []point) []graph {
	of := func(title string, format func(float64) string, value func(point) float64) graph {
		values, top := make([]float64, len(points)), 1.0
		for i, p := range points {
			values[i] = value(p)
			top = max(top, values[i])
		}
		g := graph{Title: title, Latest: "–", Top: format(top), Line: line(values, top)}
		if len(values) > 0 && values[len(values)-1] != none {
			g.Latest = format(values[len(values)-1])
		}
		return g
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
