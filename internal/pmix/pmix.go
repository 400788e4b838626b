// Package pmix is a minimal PMIx client. It loads libpmix when a job needs it,
// so that building takes neither the library nor its headers. The client exists only on Linux with cgo.
package pmix

import "os"

// Offered reports whether the environment names a PMIx server. Without one,
// the library would quietly make each process a job of its own.
func Offered() bool { return os.Getenv("PMIX_NAMESPACE") != "" }
