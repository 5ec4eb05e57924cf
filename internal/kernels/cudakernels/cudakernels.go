// Package cudakernels runs the known-answer kernels on NVIDIA GPUs.
package cudakernels

import (
	"cmp"
	_ "embed" // for PTX
	"encoding/binary"

	"github.com/wavecount/wavecount/internal/kernels"
	"github.com/wavecount/wavecount/internal/kernels/gpukernels"
	"github.com/wavecount/wavecount/internal/nvidia/cuda"
)

// PTX is the kernels in NVIDIA's portable assembly language, which the CUDA driver compiles.
//
//go:embed kernels.ptx
var PTX string

// NewRuntime loads the kernels in a device's primary context, the one that most programs use.
func NewRuntime(device int) (kernels.Runtime, error) {
	api, err := cuda.Init()
	if err != nil {
		return nil, err
	}
	ctx, release, err := api.StreamContext(device, 0)
	if err != nil {
		return nil, err
	}
	return gpukernels.Load(&api.API, vendor{api}, ctx, release)
}

// NewRuntimeIn loads the kernels in a context that the caller owns.
func NewRuntimeIn(api *cuda.API, ctx uintptr) (kernels.Runtime, error) {
	return gpukernels.Load(&api.API, vendor{api}, ctx, nil)
}

// vendor implements [gpukernels.Vendor].
type vendor struct{ *cuda.API }

func (v vendor) Code() ([]byte, int, error) {
	device, err := v.CurrentDevice()
	if err != nil {
		return nil, 0, err
	}
	info, err := v.DeviceInfo(device)
	return append([]byte(PTX), 0), info.WaveSize, err
}

const tallyBytes = 8

// Allocate puts the four vectors and then the tally in one allocation.
func (v vendor) Allocate(own func(string, uintptr)) (gpukernels.Memory, error) {
	const size = gpukernels.VectorBytes
	a, err := v.Get("cuMemAlloc_v2", 4*size+tallyBytes)
	own("cuMemFree_v2", a)
	return gpukernels.Memory{A: a, B: a + size, C: a + 2*size, D: a + 3*size, Tally: a + 4*size}, err
}

func (v vendor) Clear(m gpukernels.Memory, stream uintptr) error {
	err := v.Call("cuMemsetD8Async", m.C, 0, m.Tally+tallyBytes-m.C, stream)
	return cmp.Or(err, v.Call("cuStreamSynchronize", stream))
}

func (v vendor) ReadTally(m gpukernels.Memory, stream uintptr) (uint64, error) {
	tally := make([]byte, tallyBytes)
	err := v.Download(tally, m.Tally, stream)
	return binary.LittleEndian.Uint64(tally), err
}

func (v vendor) Instantiate(graph uintptr) (uintptr, error) {
	return v.Get("cuGraphInstantiateWithFlags", graph, 0)
}
