//go:build !(linux && amd64)

package main

import "log"

func main() { log.Fatal("the comparison with PAPI needs linux/amd64") }
