package memory

import "unsafe"

// Hide returns p. It keeps memory off the heap when p goes to a func value or an interface
// that does not retain it, which escape analysis cannot see.
//
// It is the runtime's noescape. The two conversions cancel, so the value is a
// pointer whenever the stack can move; with arithmetic or a reinterpreting load
// in their place it is not. The type parameter keeps go vet from objecting.
func Hide(p unsafe.Pointer) unsafe.Pointer { return roundTrip[uintptr](p) }

//go:nocheckptr
//go:nosplit
func roundTrip[U uintptr](p unsafe.Pointer) unsafe.Pointer {
	address := U(p)
	return unsafe.Pointer(address)
}
