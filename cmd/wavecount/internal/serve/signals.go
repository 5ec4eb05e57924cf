package serve

import (
	"context"
	"log"
	"os"
	"time"
)

// settleTime is how close together two signals must arrive for their order to count as unknown. It
// is far longer than the delivery of a signal takes, even on a busy machine.
const settleTime = 100 * time.Millisecond

// Request is what an operator wants done with the counters.
type Request uint8

const (
	// Release asks for [Exporter.Release].
	Release Request = iota + 1
	// Reclaim asks for [Exporter.Reclaim].
	Reclaim
)

// ReadSignals turns signals into requests until ctx ends. The signal release asks for [Release],
// and any other for [Reclaim]. The channel of requests must have room for one, and holds the latest
// that nobody has received, so the signals are timed rightly even before the exporter has started.
//
// Signals do not keep their order: Linux and Go both deliver those that are pending together by
// their numbers. So when both kinds arrive within settleTime, the release wins, since it is the one
// that another profiler depends on. Each request is also held back for that long. A reclaim then
// never takes the counters just before a release, and a sender who has waited to see the counters
// released never has its reclaim ignored.
func ReadSignals(ctx context.Context, signals <-chan os.Signal, release os.Signal, requests chan Request, log *log.Logger) {
	var (
		pending     Request
		due         <-chan time.Time // nil while no request is pending
		lastRelease time.Time
	)
	for {
		select {
		case <-ctx.Done():
			return
		case <-due:
			select {
			case <-requests:
			default:
			}
			requests <- pending
			pending, due = 0, nil
		case received := <-signals:
			request := Reclaim
			if received == release {
				request, lastRelease = Release, time.Now()
			} else if time.Since(lastRelease) < settleTime {
				log.Print("ignored SIGUSR2, which came together with SIGUSR1; send it again to take the counters back")
				continue
			}
			if request != pending {
				pending, due = request, time.After(settleTime)
			}
		}
	}
}

// Obey carries out requests until ctx ends.
func (e *Exporter) Obey(ctx context.Context, requests <-chan Request) {
	for {
		select {
		case <-ctx.Done():
			return
		case request := <-requests:
			if request == Release {
				e.Release()
			} else {
				e.Reclaim()
			}
		}
	}
}
