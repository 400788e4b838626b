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
		{{- if eq .Name "copyOne" "copyTwo"}}
		if count >= farCount && min(dstStride, srcStride) >= farStride {
			{{- if eq .Name "copyOne"}}
			for ; count > 1; count, to, from = count-2, to+2*dstStride, from+2*srcStride {
				d, s := unsafe.Add(dst, to), unsafe.Add(src, from)
				*(*T)(d), *(*T)(unsafe.Add(d, dstStride)) = *(*T)(s), *(*T)(unsafe.Add(s, srcStride))
			}
			{{- end}}
			for ; count > 0; count, to, from = count-1, to+dstStride, from+srcStride {
				step(unsafe.Add(dst, to), unsafe.Add(src, from))
			}
		}
		{{- end}}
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
		for i := range count & 1 {
			step(dst, unsafe.Add(src, *index(srcOffsets, i)))
			to = dstStride
		}
		for i := count & 1; i < count; i, to = i+2, to+2*dstStride {
			d := unsafe.Add(dst, to)
			step(d, unsafe.Add(src, *index(srcOffsets, i)))
			step(unsafe.Add(d, dstStride), unsafe.Add(src, *index(srcOffsets, i+1)))
		}
	case srcOffsets == nil:
		for i := range count & 1 {
			step(unsafe.Add(dst, *index(dstOffsets, i)), src)
			from = srcStride
		}
		for i := count & 1; i < count; i, from = i+2, from+2*srcStride {
			s := unsafe.Add(src, from)
			step(unsafe.Add(dst, *index(dstOffsets, i)), s)
			step(unsafe.Add(dst, *index(dstOffsets, i+1)), unsafe.Add(s, srcStride))
		}
	case dstOffsets == srcOffsets:
		i := 0
		{{- if eq .Name "copyOne"}}
		for ; i+4 <= count; i += 4 {
			at := (*[4]int)(unsafe.Pointer(index(dstOffsets, i)))
			a, b, c, d := at[0], at[1], at[2], at[3]
			step(unsafe.Add(dst, a), unsafe.Add(src, a))
			step(unsafe.Add(dst, b), unsafe.Add(src, b))
			step(unsafe.Add(dst, c), unsafe.Add(src, c))
			step(unsafe.Add(dst, d), unsafe.Add(src, d))
		}
		{{- end}}
		for ; i < count; i++ {
			at := *index(dstOffsets, i)
			step(unsafe.Add(dst, at), unsafe.Add(src, at))
		}
	default:
		for i := range count {
			step(unsafe.Add(dst, *index(dstOffsets, i)), unsafe.Add(src, *index(srcOffsets, i)))
		}
	}
}
`))

// A scalarOp gives the new *a from *a and *b.
type scalarOp struct{ Name, Constraint, Value string }

var opTemplate = template.Must(template.New("").Parse(`
func {{.Name}}Loops[T {{.Constraint}}]() loops {
	single := func(dst, src unsafe.Pointer) {
		a, b := (*T)(dst), (*T)(src)
		*a = {{.Value}}
	}
	list := func(` + listParams + `) {
		for i := range count {
			d, s := unsafe.Add(dst, *index(dstOffsets, i)+dstBias), unsafe.Add(src, *index(srcOffsets, i)+srcBias)
			for at, size := 0, *index(starts, i+1)-*index(starts, i); at < size; at += int(unsafe.Sizeof(T(0))) {
				a, b := (*T)(unsafe.Add(d, at)), (*T)(unsafe.Add(s, at))
				*a = {{.Value}}
			}
		}
	}
	return loops{ {{.Name}}One[T], {{.Name}}Few[T], {{.Name}}Many[T], single, list}
}
`))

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
		{"copyTwo", "[T, U any]", "copies blocks as a T at the start and a U at the end, which may overlap",
			one + "\n" + move("U", "size-int(unsafe.Sizeof(*(*U)(d)))")},
		{"copyFour", "", "copies blocks of 32 to 64 bytes", move("[16]byte", "0", "16", "size-32", "size-16")},
	}
	s := new(source)
	s.line(generated + "package pack\n\nimport \"unsafe\"")
	for _, op := range scalarOps {
		params := "[T " + op.Constraint + "]"
		element := func(at string) string {
			return "{\na, b := (*T)(unsafe.Add(d, " + at + ")), (*T)(unsafe.Add(s, " + at + "))\n*a = " + op.Value + "\n}\n"
		}
		loops = append(loops,
			loop{op.Name + "One", params, "reduces blocks of one element", "a, b := (*T)(d), (*T)(s)\n*a = " + op.Value},
			loop{op.Name + "Few", params, "reduces blocks of two or three elements",
				element("0") + element("unsafe.Sizeof(T(0))") + "if size > 2*int(unsafe.Sizeof(T(0))) " + element("2*unsafe.Sizeof(T(0))")},
			loop{op.Name + "Many", params, "reduces blocks of any number of elements",
				"for at := 0; at < size; at += int(unsafe.Sizeof(T(0))) " + element("at")})
		must(0, opTemplate.Execute(s, op))
	}
	for _, l := range loops {
		must(0, loopTemplate.Execute(s, l))
	}
	write("scalar_gen.go", s.Bytes())
}
