package serve

import (
	"context"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/internal/cli/backend"
	"github.com/wavecount/wavecount/internal/kernels"
	"github.com/wavecount/wavecount/internal/multi"
)

// Load runs kernels whose counts are known, to test the whole path from a GPU to a dashboard.
type Load struct{ runtimes []kernels.Runtime }

// NewLoad loads the test kernels on those devices that belong to the session's backend. Loading
// runs some kernels, so it must come before counting starts.
func NewLoad(session *backend.Session, devices []counters.Device) (*Load, error) {
	l := new(Load)
	for _, d := range devices {
		if d.Backend != session.Name {
			continue
		}
		runtime, err := session.NewRuntime(d.Index)
		if err != nil {
			return nil, multi.Join(err, l.Close())
		}
		l.runtimes = append(l.runtimes, runtime)
	}
	return l, nil
}

// Run runs the vector add n times on each device, or until ctx ends, and returns the total number
// of waves.
func (l *Load) Run(ctx context.Context, n uint) (waves uint64, err error) {
	for _, runtime := range l.runtimes {
		waves += uint64(n) * runtime.WavesPerLaunch()
	}
	return waves, multi.Each(len(l.runtimes), func(i int) error {
		stream, err := l.runtimes[i].NewStream()
		if err != nil {
			return err
		}
		for left := n; left > 0 && err == nil; left-- {
			err = multi.Join(stream.Launch(kernels.VecAdd), stream.Synchronize(), ctx.Err())
		}
		return multi.Join(err, stream.Close())
	})
}

// Close unloads the kernels.
func (l *Load) Close() error {
	return multi.Each(len(l.runtimes), func(i int) error { return l.runtimes[i].Close() })
}
