package main

import (
	"math/cmplx"
	"testing"

	"github.com/rma/rma/comm"
	"github.com/rma/rma/examples/internal/exampletest"
)

func TestTransform(t *testing.T) { exampletest.Passes(t, problem{n: 11}.run) }

func TestMoreRanksThanPlanes(t *testing.T) { exampletest.Passes(t, problem{n: 1}.run) }

func TestWrongCoefficientIsNoticed(t *testing.T) {
	p := problem{n: 6}
	for _, fault := range []complex128{1e-6i, cmplx.NaN()} {
		exampletest.Fails(t, "coefficient (1, 4, 2)", func(world *comm.Comm) error {
			spectrum, err := p.transform(world)
			if err != nil {
				return err
			}
			if world.Rank() == 2 {
				spectrum.Local()[13] += fault
			}
			return p.verify(world, spectrum.Local())
		})
	}
}
