// Package hipkernels runs the known-answer kernels on AMD GPUs.
package hipkernels

import (
	"cmp"
	_ "embed" // for source
	"sync/atomic"

	"github.com/wavecount/wavecount/internal/amd/hip"
	"github.com/wavecount/wavecount/internal/kernels"
	"github.com/wavecount/wavecount/internal/kernels/gpukernels"
)

//go:embed kernels.hip
var source string

// NewRuntime compiles the kernels and loads them on a device. It starts HIP, so a program that
// counts must open the rocm driver first.
func NewRuntime(device int) (kernels.Runtime, error) {
	api, err := hip.Load("")
	if err != nil {
		return nil, err
	}
	if _, err := api.Start(); err != nil {
		return nil, err
	}
	if err := api.CheckDevice(device); err != nil {
		return nil, err
	}
	return gpukernels.Load(&api.API, &vendor{API: api, device: device}, uintptr(device), nil)
}

// vendor implements [gpukernels.Vendor].
type vendor struct {
	*hip.API
	device int
	// tally is in host memory so that reading it needs no copy. HIP can make a copy by running a
	// kernel of its own, and that kernel would be counted.
	tally *uint64
}

func (v *vendor) Code() (code []byte, waveSize int, err error) {
	waveSize, err = v.WaveSize(v.device)
	if err != nil {
		return nil, 0, err
	}
	target, err := v.Target(v.device)
	if err != nil {
		return nil, 0, err
	}
	code, err = v.Compile(source, target)
	return code, waveSize, err
}

func (v *vendor) Allocate(own func(string, uintptr)) (m gpukernels.Memory, err error) {
	for _, vector := range []*uintptr{&m.A, &m.B, &m.C, &m.D} {
		*vector, err = v.Get("hipMalloc", gpukernels.VectorBytes)
		if err != nil {
			return m, err
		}
		own("hipFree", *vector)
	}
	m.Tally, v.tally, err = v.NewSharedWord()
	own("hipHostFree", m.Tally)
	return m, err
}

func (v *vendor) Clear(m gpukernels.Memory, stream uintptr) error {
	zeros := make([]byte, gpukernels.VectorBytes)
	err := cmp.Or(v.Upload(m.C, zeros, stream), v.Upload(m.D, zeros, stream))
	atomic.StoreUint64(v.tally, 0)
	return err
}

func (v *vendor) ReadTally(gpukernels.Memory, uintptr) (uint64, error) {
	return atomic.LoadUint64(v.tally), nil
}

func (v *vendor) Instantiate(graph uintptr) (uintptr, error) {
	return v.Get("hipGraphInstantiate", graph, 0, 0, 0)
}
