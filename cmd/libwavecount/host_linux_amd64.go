package main

// #cgo CFLAGS: -std=gnu11 -Wall
// #include "host.h"
import "C"
