//go:build linux

package main

import (
	"bytes"
	_ "embed"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"text/template"
	"time"
)

//go:embed timeline.svg.tmpl
var timelineTemplate string

// The picture's measures, in pixels.
const (
	left, width           = 56, 1000
	top, panelGap         = 84, 40
	panelHeight           = 130
	footerHeight, headerY = 26, 34
	points                = 128
)

// colours differ in lightness too, for readers who cannot tell them by hue.
var colours = [len(ways)]string{"#a6a6a6", "#e69f00", "#0060a8", "#003b2b"}

type picture struct {
	Width, Height, Left, Right, PhaseHeight int
	Caption                                 string
	Legend, Phases, Seconds                 []mark
	Panels                                  []panel
}

type mark struct {
	At, Width    int
	Text, Colour string
}

type panel struct {
	Title string
	Top   int
	Ticks []mark
	Lines []line
}

type line struct {
	Points, Colour string
	Width          float64
}

func writeTimeline(file string, runs []*history) error {
	p := runs[0].plan
	length := p.start(phases) - p.start(steady)
	step := length / points
	var windows [len(ways)][]window
	for i, h := range runs {
		for n := range time.Duration(points) {
			windows[i] = append(windows[i], h.window(p.start(steady)+n*step, p.start(steady)+(n+1)*step))
		}
	}
	pic := picture{Left: left, Right: left + width, Width: left + width + 24,
		Caption: fmt.Sprintf("%d requests a second, %d nodes, %d database connections", p.rate, nodes, nodes*poolSize)}
	add := func(title string, logarithmic bool, measure func(window) float64) {
		pic.Panels = append(pic.Panels, plot(title, top+len(pic.Panels)*(panelHeight+panelGap), logarithmic, windows, measure))
	}
	add("Database queries asked for, a second", false, func(w window) float64 { return float64(len(w.queries)) / step.Seconds() })
	add("p99 latency, ms", true, func(w window) float64 { return w.latency(99) })
	add("5xx, a second", false, func(w window) float64 { return float64(w.count(failed)) / step.Seconds() })
	pic.Height = pic.Panels[len(pic.Panels)-1].Top + panelHeight + footerHeight
	pic.PhaseHeight = pic.Height - footerHeight - headerY

	for i, w := range ways {
		pic.Legend = append(pic.Legend, mark{At: left + 130*i, Text: w.String(), Colour: colours[i]})
	}
	x := func(ph phase) int { return left + int(width*(p.start(ph)-p.start(steady))/length) }
	for ph := steady; ph <= phases; ph++ {
		pic.Seconds = append(pic.Seconds, mark{At: x(ph), Text: fmt.Sprint((p.start(ph) - p.start(steady)).Seconds(), " s")})
		if ph < phases {
			shade := [...]string{"#fff", "#f3f3f3"}[ph%2]
			if ph == redisFrozen || ph == redisKilled {
				shade = [...]string{"#fbe4e1", "#fdf0ee"}[ph%2]
			}
			pic.Phases = append(pic.Phases, mark{x(ph), x(ph+1) - x(ph), ph.String(), shade})
		}
	}
	var svg bytes.Buffer
	if err := template.Must(template.New("").Parse(timelineTemplate)).Execute(&svg, pic); err != nil {
		return err
	}
	return os.WriteFile(file, svg.Bytes(), 0o644) //nolint:gosec // a picture for anyone to see
}

// plot draws one measure of each way's windows, on an axis of round numbers.
func plot(title string, top int, logarithmic bool, windows [len(ways)][]window, measure func(window) float64) panel {
	var values [len(ways)][]float64
	highest := 10.0
	for i := range windows {
		for _, w := range windows[i] {
			values[i] = append(values[i], measure(w))
		}
		highest = max(highest, slices.Max(values[i]))
	}
	scale, ticks := func(v float64) float64 { return v }, []float64{0}
	next := func(tick float64) float64 { return tick + roundStep(highest/4) }
	if logarithmic {
		scale, ticks = func(v float64) float64 { return math.Log10(max(v, 1)) }, []float64{1}
		next = func(tick float64) float64 { return tick * 10 }
	}
	for ticks[len(ticks)-1] < highest {
		ticks = append(ticks, next(ticks[len(ticks)-1]))
	}
	y := func(v float64) float64 { return float64(top) + panelHeight*(1-scale(v)/scale(ticks[len(ticks)-1])) }

	p := panel{Title: title, Top: top}
	for _, tick := range ticks {
		p.Ticks = append(p.Ticks, mark{At: int(math.Round(y(tick))), Text: fmt.Sprint(tick)})
	}
	for i := range values {
		var path []string
		for n, v := range values[i] {
			path = append(path, fmt.Sprintf("%.1f,%.1f", left+(float64(n)+0.5)*width/points, y(v)))
		}
		// The last line is the thinnest, so that it hides none where they coincide.
		p.Lines = append(p.Lines, line{strings.Join(path, " "), colours[i], [...]float64{2, 4, 2.4, 1.2}[i]})
	}
	return p
}

// roundStep returns the first of 1, 2, 5, 10, 20 and so on that is at least x.
func roundStep(x float64) float64 {
	for power := 1.0; ; power *= 10 {
		for _, digit := range [...]float64{1, 2, 5} {
			if digit*power >= x {
				return digit * power
			}
		}
	}
}
