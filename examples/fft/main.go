// Fft computes a 3-D Fourier transform of a cube that is dealt to the ranks in
// slabs. Two axes lie within a slab. For the third, one Put to each rank both
// redistributes and transposes the data, by datatypes, with no packing code.
//
//	rma run -n 4 ./examples/fft
package main

import (
	"fmt"
	"math"
	"math/cmplx"
	"slices"
	"time"

	"gonum.org/v1/gonum/dsp/fourier"

	"github.com/rma/rma/comm"
	"github.com/rma/rma/datatype"
	"github.com/rma/rma/examples/internal/example"
	"github.com/rma/rma/window"
)

type problem struct{ n int }

func main() {
	p := problem{n: 192}
	example.IntFlag(&p.n, "n", 1, 1<<11, "`points` along each side of the cube")
	example.ParseFlags()
	comm.Main(p.run)
}

func (p problem) run(world *comm.Comm) error {
	start := time.Now()
	spectrum, err := p.transform(world)
	if err != nil {
		return err
	}
	elapsed := time.Since(start).Round(time.Millisecond)
	if err := p.verify(world, spectrum.Local()); err != nil {
		return err
	}
	if err := spectrum.Free(); err != nil {
		return err
	}
	if world.Rank() == 0 {
		fmt.Printf("fft: %d x %d x %d points, %d ranks, %v: matches the exact transform\n", p.n, p.n, p.n, world.Size(), elapsed)
	}
	return nil
}

// transform returns the spectrum, indexed [y][z][x] and dealt along y. The input is
// indexed [x][y][z] and dealt along x.
func (p problem) transform(world *comm.Comm) (*window.Win[complex128], error) {
	n := p.n
	first, count := example.Deal(n, world.Size()).Of(world.Rank())
	// Unlike a slice from make, this is registered, so a device sends it without a copy.
	slab, err := window.Alloc[complex128](world, count*n*n)
	if err != nil {
		return nil, err
	}
	win, err := window.Allocate[complex128](world, len(slab), window.Name("spectrum"))
	if err != nil {
		return nil, err
	}
	signal, _ := p.waves()
	for i := range slab {
		slab[i] = signal[0][first+i/n/n] * signal[1][i/n%n] * signal[2][i%n]
	}

	p.transformAxis(slab, 1) // z
	p.transformAxis(slab, n) // y
	if err := p.transpose(win, slab); err != nil {
		return nil, err
	}
	p.transformAxis(win.Local(), 1) // x
	return win, window.Release(world, slab)
}

// transpose moves every rank's slab of [x][y][z] into the window's slabs of [y][z][x].
func (p problem) transpose(win *window.Win[complex128], slab []complex128) error {
	n, world, point := p.n, win.Comm(), datatype.Complex128
	slabs := example.Deal(n, world.Size())
	x, xs := slabs.Of(world.Rank())
	if err := win.Fence(window.NoPrecede); err != nil {
		return err
	}
	for i := range world.Size() {
		target := (world.Rank() + i) % world.Size() // so that ranks do not all begin with the same one
		y, ys := slabs.Of(target)
		if xs == 0 || ys == 0 {
			continue
		}
		// Both sides list the points in the target's order: runs along x, for each y and z.
		run := datatype.Vector(xs, 1, n*n, point)
		from := datatype.Hvector(ys*n, 1, point.Size(), run)
		to := datatype.Vector(ys*n, xs, n, point)
		if err := win.Put(slab[y*n:], target, x, window.OriginType(from), window.TargetType(to)); err != nil {
			return err
		}
	}
	return win.Fence(window.NoSucceed)
}

// transformAxis transforms, in place, every line of points that lie stride apart.
func (p problem) transformAxis(data []complex128, stride int) {
	fft, line := fourier.NewCmplxFFT(p.n), make([]complex128, p.n)
	for block := range slices.Chunk(data, p.n*stride) {
		for start := range stride {
			for i := range line {
				line[i] = block[start+i*stride]
			}
			for i, v := range fft.Coefficients(line, line) {
				block[start+i*stride] = v
			}
		}
	}
}

// waves returns a damped wave for each axis, and its transform, which is a geometric
// series. The input is the product of the three, so its spectrum is that of theirs.
func (p problem) waves() (signal, spectrum [3][]complex128) {
	for axis, rate := range []complex128{-1 + 7i, -0.5 - 3i, -2 + 11i} {
		for i := range p.n {
			t := complex(float64(i)/float64(p.n), 0)
			ratio := cmplx.Exp(rate/complex(float64(p.n), 0) - 2i*math.Pi*t)
			signal[axis] = append(signal[axis], cmplx.Exp(rate*t))
			spectrum[axis] = append(spectrum[axis], (1-cmplx.Exp(rate))/(1-ratio))
		}
	}
	return signal, spectrum
}

func (p problem) verify(world *comm.Comm, spectrum []complex128) error {
	n := p.n
	first, _ := example.Deal(n, world.Size()).Of(world.Rank())
	_, exact := p.waves()
	tolerance := 1e-12 * float64(n*n*n)
	for i, got := range spectrum {
		x, y, z := i%n, first+i/n/n, i/n%n
		want := exact[0][x] * exact[1][y] * exact[2][z]
		if cmplx.IsNaN(got) || cmplx.Abs(got-want) > tolerance {
			return fmt.Errorf("coefficient (%d, %d, %d) is %g, want %g", x, y, z, got, want)
		}
	}
	return nil
}
