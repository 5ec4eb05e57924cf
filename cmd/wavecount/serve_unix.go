//go:build unix

package main

import (
	"os"
	"os/signal"
	"syscall"
)

// releaseSignal makes serve give up the counters. SIGUSR2 takes them back.
var releaseSignal os.Signal = syscall.SIGUSR1

func notifyRelease(c chan<- os.Signal) { signal.Notify(c, releaseSignal, syscall.SIGUSR2) }

// ignoreBrokenPipe keeps the process from being killed when the reader of its log has gone.
func ignoreBrokenPipe() { signal.Ignore(syscall.SIGPIPE) }
