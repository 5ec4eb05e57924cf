// Command libwavecount is the shared library that GPU runtimes load into a program that is not
// written in Go, which is called the host here. It is the project's only use of cgo:
//
//	go build -buildmode=c-shared -o libwavecount.so ./cmd/libwavecount
//
// Every entry point is C, and asks wavecount_may_enter before it calls Go, because Go's threads do
// not survive a fork.
package main

import (
	"fmt"
	"os"
)

// main runs only if the package was built as a program, by mistake.
func main() {
	fmt.Fprintln(os.Stderr, "libwavecount is a library: build it on linux/amd64 with CGO_ENABLED=1 and -buildmode=c-shared")
	os.Exit(2)
}
