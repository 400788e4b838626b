package main

import (
	"math"

	"gonum.org/v1/gonum/mat"
)

// A sample is the time of one transfer by one path.
type sample struct{ segments, bytes, ns float64 }

func (s sample) units() [3]float64 { return [3]float64{1, s.segments, s.bytes} }

// A model is a path's nanoseconds per call, per segment and per byte.
type model [3]float64

func (m model) predict(s sample) float64 { return m[0] + m[1]*s.segments + m[2]*s.bytes }

// fit returns the model, with no negative cost, that has the least sum of squared
// relative errors. That is the free fit of some subset of the costs, so it tries each.
func fit(samples []sample) (best model) {
	least := math.Inf(1)
	for subset := 1; subset < 1<<len(best); subset++ {
		m, ok := fitSubset(samples, subset)
		squares := 0.0
		for _, s := range samples {
			squares += math.Pow(m.predict(s)/s.ns-1, 2)
		}
		if ok && squares < least {
			best, least = m, squares
		}
	}
	return best
}

// fitSubset fits the costs whose bits are set. It fails if the samples do not
// determine them, or one is negative.
func fitSubset(samples []sample, subset int) (m model, ok bool) {
	var costs []int
	for i := range m {
		if subset>>i&1 == 1 {
			costs = append(costs, i)
		}
	}
	// Each equation is divided by its time, which makes the errors relative.
	units, ones := mat.NewDense(len(samples), len(costs), nil), mat.NewVecDense(len(samples), nil)
	for row, s := range samples {
		ones.SetVec(row, 1)
		for column, i := range costs {
			units.Set(row, column, s.units()[i]/s.ns)
		}
	}
	var solution mat.VecDense
	if solution.SolveVec(units, ones) != nil {
		return m, false
	}
	for column, i := range costs {
		m[i] = solution.AtVec(column)
	}
	return m, mat.Min(&solution) >= 0
}
