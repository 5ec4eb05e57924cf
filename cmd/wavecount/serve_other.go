//go:build !unix

package main

import "os"

// releaseSignal is nil here: this platform has no SIGUSR1, and no GPU backend to release.
var releaseSignal os.Signal

func notifyRelease(chan<- os.Signal) {}

func ignoreBrokenPipe() {}
