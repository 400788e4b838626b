package main

import (
	"errors"
	"image"
	"image/png"
	"math"
	"os"
	"slices"

	"gonum.org/v1/plot/palette/moreland"
)

// A tile is a rank's part of the plate. It is stored inside a halo one cell wide,
// which at the rim of the plate stays at 0.
type tile struct {
	top, left      int // in the plate
	rows, cols     int
	height, stride int // of the storage, the same on every rank
}

func (t tile) len() int { return t.height * t.stride }

// at returns the index of a cell. The halo begins at row and column -1.
func (t tile) at(row, col int) int { return (row+1)*t.stride + col + 1 }

// ignite sets the first temperatures: a hot ring and a hot spot. No cell is 0, so
// any edge that is lost changes the result.
func (t tile) ignite(cells []float64, n int) {
	for row := range t.rows {
		for col := range t.cols {
			y, x := float64(t.top+row)/float64(n), float64(t.left+col)/float64(n)
			heat := 0.05 + 0.05*x*y
			if r := math.Hypot(x-0.42, y-0.45); r > 0.2 && r < 0.28 || math.Hypot(x-0.78, y-0.8) < 0.07 {
				heat = 1
			}
			cells[t.at(row, col)] = heat
		}
	}
}

// diffuse takes one explicit time step, with the five-point stencil.
func (t tile) diffuse(next, now []float64) {
	const rate = 0.2 // stable up to 0.25
	for row := range t.rows {
		i := t.at(row, 0)
		out := next[i:][:t.cols]
		north, south := now[i-t.stride:][:len(out)], now[i+t.stride:][:len(out)]
		west, here, east := now[i-1:][:len(out)], now[i:][:len(out)], now[i+1:][:len(out)]
		for c := range out {
			out[c] = (1-4*rate)*here[c] + rate*(north[c]+south[c]+west[c]+east[c])
		}
	}
}

// draw writes a PNG with a pixel for each cell, from black to white at the hottest.
func draw(path string, plate []float64, n int) error {
	colors := moreland.ExtendedBlackBody().Palette(256).Colors()
	picture := image.NewPaletted(image.Rect(0, 0, n, n), colors)
	hottest := max(slices.Max(plate), math.SmallestNonzeroFloat64)
	for i, heat := range plate {
		picture.Pix[i] = uint8(heat / hottest * 255)
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	return errors.Join(png.Encode(file, picture), file.Close())
}
