package compare

import (
	"fmt"
	"image/color"
	"io"
	"math"
	"path/filepath"
	"strconv"
	"strings"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
)

// Format returns the kind of picture that a file's name asks for: "svg" or "png".
func Format(path string) (string, error) {
	format := strings.ToLower(strings.TrimPrefix(filepath.Ext(path), "."))
	if format != "svg" && format != "png" {
		return "", fmt.Errorf("the picture's name, %q, must end in .svg or .png", path)
	}
	return format, nil
}

// Draw writes a picture with a panel for each result, of which there is at least one.
func Draw(w io.Writer, format string, results []Result) error {
	const width, height, pad = 11 * vg.Centimeter, 8 * vg.Centimeter, 5 * vg.Millimeter
	columns := min(len(results), 3)
	tiles := draw.Tiles{
		Cols: columns, Rows: (len(results) + columns - 1) / columns,
		PadX: pad, PadY: pad, PadLeft: pad, PadRight: pad, PadTop: pad, PadBottom: pad,
	}
	canvas, err := draw.NewFormattedCanvas(width*vg.Length(tiles.Cols), height*vg.Length(tiles.Rows), format)
	if err != nil {
		return err
	}
	whole := draw.New(canvas)
	whole.SetColor(color.White)
	whole.Fill(whole.Path())
	for i, r := range results {
		p, err := r.panel()
		if err != nil {
			return err
		}
		p.Draw(tiles.At(whole, i%columns, i/columns))
	}
	_, err = canvas.WriteTo(w)
	return err
}

func (r Result) panel() (*plot.Plot, error) {
	p := plot.New()
	p.Title.Text, p.X.Label.Text, p.Y.Label.Text = r.Test.Name, "Message size", r.Test.Column()
	p.X.Scale, p.Y.Scale = plot.LogScale{}, plot.LogScale{}
	p.X.Tick.Marker, p.Y.Tick.Marker = powers(16, sizeLabel), powers(10, func(v float64) string { return strconv.FormatFloat(v, 'f', -1, 32) })
	p.Legend.Top, p.Legend.Left = true, true
	grid := plotter.NewGrid()
	grid.Vertical.Color, grid.Horizontal.Color = color.Gray{Y: 225}, color.Gray{Y: 225}
	p.Add(grid)

	var theirs, ours plotter.XYs
	for _, point := range r.Points {
		theirs = append(theirs, plotter.XY{X: float64(point.Size), Y: point.MPI})
		ours = append(ours, plotter.XY{X: float64(point.Size), Y: point.Ours})
	}
	for _, side := range []struct {
		name   string
		points plotter.XYs
		color  color.RGBA
		glyph  draw.GlyphDrawer
	}{
		{"MPI", theirs, color.RGBA{R: 213, G: 94, A: 255}, draw.SquareGlyph{}},
		{"rma", ours, color.RGBA{G: 114, B: 178, A: 255}, draw.CircleGlyph{}},
	} {
		line, marks, err := plotter.NewLinePoints(side.points)
		if err != nil {
			return nil, err
		}
		line.Color, marks.Color, marks.Shape = side.color, side.color, side.glyph
		p.Add(line, marks)
		p.Legend.Add(side.name, line, marks)
	}
	// Whole decades give every panel labelled ticks, even one with a single size.
	p.X.Min, p.X.Max = p.X.Min/2, p.X.Max*2
	p.Y.Min, p.Y.Max = math.Pow(10, math.Floor(math.Log10(p.Y.Min))), math.Pow(10, math.Floor(math.Log10(p.Y.Max))+1)
	return p, nil
}

// powers puts a tick at each power of base.
func powers(base float64, label func(float64) string) plot.TickerFunc {
	return func(low, high float64) (ticks []plot.Tick) {
		for e := math.Floor(math.Log(low) / math.Log(base)); math.Pow(base, e) <= high; e++ {
			if v := math.Pow(base, e); v >= low {
				ticks = append(ticks, plot.Tick{Value: v, Label: label(v)})
			}
		}
		return ticks
	}
}

func sizeLabel(bytes float64) string {
	unit := min(int(math.Log2(max(bytes, 1)))/10, 3)
	return fmt.Sprintf("%g %s", math.Ldexp(bytes, -10*unit), []string{"B", "KiB", "MiB", "GiB"}[unit])
}
