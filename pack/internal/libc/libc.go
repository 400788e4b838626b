//go:build cgo

// Package libc lets benchmarks run the C library's memcpy beside pack.Move.
package libc

/*
#include <string.h>

static void copy_blocks(char *dst, const char *src, long size, long blocks, long rounds) {
	void *(*volatile copy)(void *, const void *, size_t) = memcpy;
	while (rounds--)
		for (long at = 0; at < size * blocks; at += size) copy(dst + at, src + at, size);
}
*/
import "C"

import "unsafe"

// CopyBlocks copies src to dst in blocks of the given size, rounds times over.
func CopyBlocks(dst, src []byte, size, rounds int) {
	C.copy_blocks((*C.char)(unsafe.Pointer(&dst[0])), (*C.char)(unsafe.Pointer(&src[0])), C.long(size), C.long(len(dst)/size), C.long(rounds))
}
