package gpuevent

import (
	"cmp"
	"fmt"
	"time"

	"github.com/wavecount/wavecount/emu"
)

// Emu returns the [Queue] of a stream of the software GPU.
func Emu(stream *emu.Stream) Queue { return emuQueue{stream} }

// emuQueue also serves as its own [Device], because an emu stream does not say which device it is
// on. That is enough, since each stream reports a device fault by itself.
type emuQueue struct{ stream *emu.Stream }

func (q emuQueue) Device() Device { return q }
func (q emuQueue) Name() string   { return fmt.Sprintf("emu stream %d", q.stream.ID()) }
func (emuQueue) Close() error     { return nil }

func (emuQueue) Run(f func()) error {
	f()
	return nil
}

func (q emuQueue) Record(reuse Event) (Event, error) {
	if q.stream.Capturing() {
		return reuse, errCapturing
	}
	e, ok := reuse.(*emuEvent)
	if !ok {
		e = new(emuEvent)
	}
	var err error
	e.event, err = q.stream.Record()
	return e, err
}

type emuEvent struct{ event *emu.Event }

func (e *emuEvent) Reached() (bool, error) {
	at, err := e.event.Query()
	return !at.IsZero(), err
}

func (e *emuEvent) Since(earlier Event) (time.Duration, error) {
	from, failure := earlier.(*emuEvent).event.Query()
	to, err := e.event.Query()
	return to.Sub(from), cmp.Or(err, failure)
}

func (*emuEvent) Destroy() error { return nil }
