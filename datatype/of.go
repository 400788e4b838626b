package datatype

import (
	"reflect"
	"sync"
)

var (
	goTypes sync.Map // reflect.Type to *Type

	scalars = map[reflect.Kind]*Type{
		reflect.Bool: Bool, reflect.Int: Int, reflect.Uint: Uint, reflect.Uintptr: Uint,
		reflect.Int8: Int8, reflect.Int16: Int16, reflect.Int32: Int32, reflect.Int64: Int64,
		reflect.Uint8: Uint8, reflect.Uint16: Uint16, reflect.Uint32: Uint32, reflect.Uint64: Uint64,
		reflect.Float32: Float32, reflect.Float64: Float64, reflect.Complex64: Complex64, reflect.Complex128: Complex128,
	}
)

// Of returns the type of the Go type T, which must hold no pointers, strings,
// slices or the like. Its lower bound is 0 and its extent is T's size. Padding
// and blank (_) fields are no part of it. The result is cached.
func Of[T any]() *Type {
	switch any((*T)(nil)).(type) {
	case *float64:
		return Float64
	case *int64, *int:
		return Int64
	case *byte:
		return Byte
	}
	return ofType(reflect.TypeFor[T]())
}

// Fields returns the named fields of the struct T, in the order given, with
// T's size as the extent, so that [Contiguous] steps through a []T.
func Fields[T any](names ...string) *Type {
	const name = "Fields"
	goType := reflect.TypeFor[T]()
	if goType.Kind() != reflect.Struct {
		return invalid(name, "%v is not a struct", goType)
	}
	if t := Of[T](); t.err != nil {
		return t
	}
	fields := make([]reflect.StructField, len(names))
	for i, fieldName := range names {
		field, ok := goType.FieldByName(fieldName)
		if !ok {
			return invalid(name, "%v has no field %q", goType, fieldName)
		}
		for depth := 1; depth < len(field.Index); depth++ { // promoted from embedded structs
			field.Offset += goType.FieldByIndex(field.Index[:depth]).Offset
		}
		fields[i] = field
	}
	return record(goType, fields)
}

func ofType(goType reflect.Type) *Type {
	t, ok := goTypes.Load(goType)
	if !ok {
		t, _ = goTypes.LoadOrStore(goType, translate(goType))
	}
	return t.(*Type)
}

func translate(goType reflect.Type) *Type {
	switch goType.Kind() {
	case reflect.Array:
		return Contiguous(goType.Len(), ofType(goType.Elem()))
	case reflect.Struct:
		var fields []reflect.StructField
		for field := range goType.Fields() {
			if ofType(field.Type).err != nil {
				return invalid("Of", "field %s of %v holds a pointer", field.Name, goType)
			}
			if field.Name != "_" {
				fields = append(fields, field)
			}
		}
		t := record(goType, fields)
		if k, ok := pairKind(goType); ok {
			t.kind, t.signature.code, t.pattern = k, uint64(k), pattern{unit: k.Size()}
		}
		return t
	}
	if t, ok := scalars[goType.Kind()]; ok {
		return t
	}
	return invalid("Of", "%v holds a pointer", goType)
}

// record returns a new type of some fields of a struct, with the struct's
// bounds. They are not marked, so in a [Struct] it acts as any other field.
func record(goType reflect.Type, fields []reflect.StructField) *Type {
	disps := make([]int, len(fields))
	for i, field := range fields {
		disps[i] = int(field.Offset)
	}
	t := blocks("Of", disps, inBytes, func(i int) block { return block{1, ofType(fields[i].Type)} })
	if t.err == nil && goType.Size() > 0 {
		t.bounds = bounds{ub: int(goType.Size()), align: uint8(goType.Align())}
	}
	return t
}

// pairKind recognizes a [Loc] by its underlying type.
func pairKind(goType reflect.Type) (Kind, bool) {
	if goType.NumField() != 2 {
		return Mixed, false
	}
	value, index := goType.Field(0), goType.Field(1)
	scalar, ok := scalars[value.Type.Kind()]
	if !ok || reals>>scalar.kind&uint32(1) == 0 || value.Name != "Value" || index.Name != "Index" || index.Type.Kind() != reflect.Int32 {
		return Mixed, false
	}
	return scalar.kind - KindInt8 + KindLocInt8, true
}
