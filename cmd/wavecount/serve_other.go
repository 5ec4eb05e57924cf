//go:build !unix

package main

import "os"

// This platform has no signals to spare, and no GPU backend.
var releaseSignal os.Signal

func notifyHandOver(chan<- os.Signal) {}

func outliveLog() {}
