// Package kernels describes the known-answer kernels, which the reproducer, the
// doctor, the benchmarks and the tests run alike on every backend.
package kernels

import "fmt"

const (
	// Items is the number of work-items of every kernel, one float32 each.
	Items = 1 << 20
	// Workgroup is the number of work-items in a workgroup.
	Workgroup = 256
)

// Kernel is one of the known-answer kernels. They work on the vectors a, b, c
// and d. Each also adds 1 to the tally, from its first work-item.
type Kernel int

const (
	// VecAdd computes c = a + b.
	VecAdd Kernel = iota
	// Scale computes d = 2 * c.
	Scale
	// AddScale computes d = 2 * (a + b): VecAdd and Scale, fused.
	AddScale
	// Fault writes outside any allocation, which spoils the device for the
	// rest of the process.
	Fault
)

// Names holds each kernel's name in the code that runs on the device.
var Names = [...]string{VecAdd: "vecadd", Scale: "scale", AddScale: "add_scale", Fault: "fault"}

func (k Kernel) String() string { return Names[k] }

// Runtime is the kernels and their vectors, loaded on one device. Making one
// also runs each sound kernel once and clears c, d and the tally, so that the
// vendor's lazy set-up stays out of later counts. Its methods and those of its
// streams work from any goroutine.
type Runtime interface {
	// WavesPerLaunch is the known answer: Items over the device's wave size.
	WavesPerLaunch() uint64
	// NewStream makes a stream that never synchronizes with another.
	NewStream() (Stream, error)
	// Verify copies c to the host and checks it with Check.
	Verify() error
	// Tally returns how many kernels have run, as they counted on the device.
	Tally() (uint64, error)
	Close() error
}

// Stream is a queue of launches, for one goroutine at a time.
type Stream interface {
	Launch(k Kernel) error
	// Synchronize waits for this stream alone, and does not disturb a capture
	// on another.
	Synchronize() error
	// Capture records what body launches on this stream, in the vendor's
	// global capture mode. It fails if the capture was invalidated.
	Capture(body func() error) (Graph, error)
	// Handle is the vendor's handle of the stream.
	Handle() uintptr
	Close() error
}

// Graph is a captured sequence of launches.
type Graph interface {
	// Launch replays the graph on the stream that captured it.
	Launch() error
	Close() error
}

// Inputs returns the vectors a and b. Their sums are exact in float32.
func Inputs() (a, b []float32) {
	a, b = make([]float32, Items), make([]float32, Items)
	for i := range a {
		a[i], b[i] = float32(i), float32(2*i+1)
	}
	return a, b
}

// Check reports the first element of c that is not the sum of the Inputs.
func Check(c []float32) error {
	if len(c) != Items {
		return fmt.Errorf("the result has %d elements, want %d", len(c), Items)
	}
	for i, got := range c {
		if want := float32(3*i + 1); got != want {
			return fmt.Errorf("wrong sum: c[%d] = %v, want %v", i, got, want)
		}
	}
	return nil
}
