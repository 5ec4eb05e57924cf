// Package cupti is the driver for NVIDIA GPUs, the "cuda" component of event
// names. It loads libcuda and CUPTI at run time, and needs no cgo.
//
// Intercept mode keeps one of CUPTI's user ranges open around the program's
// launches, and a Read closes it. Sampling mode uses PM sampling. A GPU has one
// counter session, so only one process can count on it at a time, in one mode.
package cupti
