package pmix

// #cgo LDFLAGS: -ldl
// #include "shim_linux.h"
import "C"

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"unsafe"
)

const wildcardRank = math.MaxUint32 - 1

// A Client is a rank's connection to its launcher. Only Abort may overlap other calls.
type Client struct {
	functions
	self C.proc
	size int
}

type functions struct {
	init, put, commit, fence, get, abort, finalize, errorString unsafe.Pointer
}

// Connect loads libpmix and joins the server that the environment names.
func Connect() (*Client, error) {
	f, err := load(libraryPaths())
	if err != nil {
		return nil, err
	}
	c := &Client{functions: f}
	if err := c.check("PMIx_Init", C.call_init(c.init, &c.self)); err != nil {
		return nil, err
	}
	v, err := c.lookUp(wildcardRank, "pmix.job.size", C.type_uint32)
	if err != nil {
		return nil, err
	}
	defer C.free(unsafe.Pointer(v))
	if c.size = int(C.value_uint32(v)); c.Rank() >= c.size {
		return nil, fmt.Errorf("PMIx: this is rank %d, in a job of %d", c.Rank(), c.size)
	}
	return c, nil
}

// load takes the first of paths that opens. Its symbols are global, as its plug-ins need.
func load(paths []string) (f functions, err error) {
	var library unsafe.Pointer
	var reasons []string
	for _, path := range paths {
		var why [512]C.char
		if library = C.open_library(cString(path), &why[0], C.size_t(len(why))); library != nil {
			break
		}
		reasons = append(reasons, C.GoString(&why[0]))
	}
	if library == nil {
		return f, fmt.Errorf("the launcher offers PMIx, but its library does not load (%s); "+
			"add the folder of %s to LD_LIBRARY_PATH, or use srun --mpi=pmi2", strings.Join(reasons, "; "), soname)
	}
	for name, function := range map[string]*unsafe.Pointer{
		"PMIx_Init": &f.init, "PMIx_Put": &f.put, "PMIx_Commit": &f.commit, "PMIx_Fence": &f.fence, "PMIx_Get": &f.get,
		"PMIx_Abort": &f.abort, "PMIx_Finalize": &f.finalize, "PMIx_Error_string": &f.errorString,
	} {
		if *function = C.dlsym(library, cString(name)); *function == nil {
			return f, fmt.Errorf("PMIx: %s lacks %s", soname, name)
		}
	}
	return f, nil
}

// cString is for arguments that the library does not keep.
func cString(s string) *C.char { return (*C.char)(unsafe.Pointer(&append([]byte(s), 0)[0])) }

func (c *Client) check(call string, status C.int) error {
	if status == 0 {
		return nil
	}
	return fmt.Errorf("%s: %s (%d)", call, C.GoString(C.call_error_string(c.errorString, status)), status)
}

// lookUp returns a value for the caller to free.
func (c *Client) lookUp(rank int, key string, kind C.uint16_t) (*C.value, error) {
	owner := c.self
	owner.rank = C.uint32_t(rank)
	var v *C.value
	if err := c.check("PMIx_Get of "+key, C.call_get(c.get, &owner, cString(key), &v)); err != nil {
		return nil, err
	}
	if v == nil || v._type != kind {
		C.free(unsafe.Pointer(v))
		return nil, fmt.Errorf("PMIx: %s has the wrong type", key)
	}
	return v, nil
}

// Rank returns this process's rank.
func (c *Client) Rank() int { return int(c.self.rank) }

// Size returns the number of ranks.
func (c *Client) Size() int { return c.size }

// Put publishes value under this rank's key.
func (c *Client) Put(key string, value []byte) error {
	// The terminator travels too, so that no value is empty.
	if err := c.check("PMIx_Put", C.call_put(c.put, cString(key), cString(string(value)), C.size_t(len(value)+1))); err != nil {
		return err
	}
	return c.check("PMIx_Commit", C.call_commit(c.commit))
}

// Fence waits for all ranks. What they put before it can then be read.
func (c *Client) Fence() error { return c.check("PMIx_Fence", C.call_fence(c.fence)) }

// Get returns the value, of at most limit bytes, that rank put under key.
func (c *Client) Get(rank int, key string, limit int) ([]byte, error) {
	v, err := c.lookUp(rank, key, C.type_bytes)
	if err != nil {
		return nil, err
	}
	defer C.free(unsafe.Pointer(v))
	bytes, size := unsafe.Pointer(C.value_bytes(v)), int(C.value_size(v))-1
	defer C.free(bytes)
	if size < 0 || size > min(limit, math.MaxInt32) {
		return nil, errors.New("PMIx: the launcher returned a value of the wrong size")
	}
	return C.GoBytes(bytes, C.int(size)), nil
}

// Abort asks the launcher to end the job.
func (c *Client) Abort(code int) { C.call_abort(c.abort, C.int(code)) }

// Close tells the launcher that this rank is leaving in good order.
func (c *Client) Close() error { return c.check("PMIx_Finalize", C.call_finalize(c.finalize)) }
