//go:build linux && amd64

package dl

import "golang.org/x/sys/unix"

// GoString copies a C string. A null pointer gives the empty string.
func GoString(p *byte) string { return unix.BytePtrToString(p) }

// CString returns s in Go memory with a terminating NUL. Pin it if C keeps it
// or finds it through another pointer.
func CString(s string) *byte { return &append([]byte(s), 0)[0] }
