// Package nvidiatest gives tests a stand-in for NVIDIA's libraries, and checks Go
// declarations against NVIDIA's headers.
package nvidiatest
