package main

import (
	"strings"
	"text/template"
)

// The Go kernels are generated because the compiler will not inline an
// operator that is a type parameter or a func into a loop of this size.

// A loop is a kernel that runs Body once for each block, with d and s at the
// block's two ends.
type loop struct{ Name, TypeParams, Doc, Body string }

var loopTemplate = template.Must(template.New("").Parse(`
// {{.Name}} {{.Doc}}.
func {{.Name}}{{.TypeParams}}(` + kernelParams + `) {
	step := func(d, s unsafe.Pointer) {
		{{.Body}}
	}
	to, from := 0, 0
	switch {
	case dstOffsets == nil && srcOffsets == nil:
		for ; count >= 4; count, to, from = count-4, to+4*dstStride, from+4*srcStride {
			d, s := unsafe.Add(dst, to), unsafe.Add(src, from)
			step(d, s)
			step(unsafe.Add(d, dstStride), unsafe.Add(s, srcStride))
			d, s = unsafe.Add(d, 2*dstStride), unsafe.Add(s, 2*srcStride)
			step(d, s)
			step(unsafe.Add(d, dstStride), unsafe.Add(s, srcStride))
		}
		for ; count > 0; count, to, from = count-1, to+dstStride, from+srcStride {
			step(unsafe.Add(dst, to), unsafe.Add(src, from))
		}
	case dstOffsets == nil:
		for i := 0; i < count; i, to = i+1, to+dstStride {
			step(unsafe.Add(dst, to), unsafe.Add(src, *index(srcOffsets, i)))
		}
	case srcOffsets == nil:
		for i := 0; i < count; i, from = i+1, from+srcStride {
			step(unsafe.Add(dst, *index(dstOffsets, i)), unsafe.Add(src, from))
		}
	default:
		for i := range count {
			step(unsafe.Add(dst, *index(dstOffsets, i)), unsafe.Add(src, *index(srcOffsets, i)))
		}
	}
}
`))

// A scalarOp gives the new *a from *a and *b.
type scalarOp struct{ name, constraint, value string }

var scalarOps = []scalarOp{
	{"sum", "number", "*a + *b"},
	{"prod", "number", "*a * *b"},
	{"max", "ordered", "max(*a, *b)"},
	{"min", "ordered", "min(*a, *b)"},
	{"land", "integer", "T(bit(*a != 0) & bit(*b != 0))"},
	{"lor", "integer", "T(bit(*a|*b != 0))"},
	{"lxor", "integer", "T(bit(*a != 0) ^ bit(*b != 0))"},
	{"band", "integer", "*a & *b"},
	{"bor", "integer", "*a | *b"},
	{"bxor", "integer", "*a ^ *b"},
}

func writeScalar() {
	move := func(typ string, offsets ...string) string {
		var lines []string
		for _, at := range offsets {
			lines = append(lines, "*(*"+typ+")(unsafe.Add(d, "+at+")) = *(*"+typ+")(unsafe.Add(s, "+at+"))")
		}
		return strings.Join(lines, "\n")
	}
	const one = "*(*T)(d) = *(*T)(s)"
	loops := []loop{
		{"copyOne", "[T any]", "copies blocks of one T", one},
		{"copyTwo", "[T any]", "copies blocks of one to two T, as two moves that may overlap",
			one + "\n" + move("T", "size-int(unsafe.Sizeof(*(*T)(d)))")},
		{"copyFour", "", "copies blocks of 32 to 64 bytes", move("[16]byte", "0", "16", "size-32", "size-16")},
	}
	s := new(source)
	s.line(generated + "package pack\n\nimport \"unsafe\"")
	for _, op := range scalarOps {
		params := "[T " + op.constraint + "]"
		loops = append(loops,
			loop{op.name + "One", params, "reduces blocks of one element", "a, b := (*T)(d), (*T)(s)\n*a = " + op.value},
			loop{op.name + "Many", params, "reduces blocks of any number of elements",
				"for at := 0; at < size; at += int(unsafe.Sizeof(T(0))) {\n" +
					"a, b := (*T)(unsafe.Add(d, at)), (*T)(unsafe.Add(s, at))\n*a = " + op.value + "\n}"})
		s.line("\nfunc %sLoops%s() loops {\nreturn loops{%[1]sOne[T], %[1]sMany[T], func(dst, src unsafe.Pointer) {\na, b := (*T)(dst), (*T)(src)\n*a = %[3]s\n}}\n}", op.name, params, op.value)
	}
	for _, l := range loops {
		must(0, loopTemplate.Execute(s, l))
	}
	write("scalar_gen.go", s.Bytes())
}
