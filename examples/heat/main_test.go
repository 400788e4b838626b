package main

import (
	"bytes"
	"image/png"
	"os"
	"path/filepath"
	"testing"

	"github.com/rma/rma/comm"
	"github.com/rma/rma/examples/internal/exampletest"
)

func TestHeat(t *testing.T) { exampletest.Passes(t, problem{n: 23, steps: 15}.run) }

func TestMoreRanksThanCells(t *testing.T) { exampletest.Passes(t, problem{n: 2, steps: 4}.run) }

func TestWrongCellIsNoticed(t *testing.T) {
	p := problem{n: 8, steps: 3}
	exampletest.Fails(t, "cell (7, 6)", func(world *comm.Comm) error {
		plate, err := p.solve(world)
		if err != nil || world.Rank() != 0 {
			return err
		}
		plate[62] += 1e-12
		return p.verify(plate)
	})
}

func TestPicture(t *testing.T) {
	p := problem{n: 50, steps: 2, png: filepath.Join(t.TempDir(), "heat.png")}
	if err := comm.Spawn(2, p.run); err != nil {
		t.Fatal(err)
	}
	encoded, err := os.ReadFile(p.png)
	if err != nil {
		t.Fatal(err)
	}
	picture, err := png.Decode(bytes.NewReader(encoded))
	if err != nil {
		t.Fatal(err)
	}
	_, spot, _, _ := picture.At(39, 40).RGBA()
	_, corner, _, _ := picture.At(0, 0).RGBA()
	if size := picture.Bounds().Size(); size.X != p.n || size.Y != p.n || spot <= corner {
		t.Errorf("the picture is %v, with brightness %d in the hot spot and %d in a corner", size, spot, corner)
	}
}
