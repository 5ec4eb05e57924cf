package serve

import (
	"fmt"
	"io"
	"log"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

// Any two signals will do, and every platform has these.
var releaseSignal, reclaimSignal = os.Interrupt, os.Kill

// send plays a script of signals and pauses, such as "release 5ms reclaim".
func send(t *testing.T, signals chan<- os.Signal, script string) {
	for step := range strings.FieldsSeq(script) {
		switch step {
		case "release":
			signals <- releaseSignal
		case "reclaim":
			signals <- reclaimSignal
		default:
			pause, err := time.ParseDuration(step)
			assert.NoError(t, err)
			<-time.After(pause)
		}
		synctest.Wait()
	}
}

func TestAReleaseWinsOverAReclaimThatComesWithIt(t *testing.T) {
	for script, want := range map[string]string{
		"release":                                "release at 100ms",
		"reclaim":                                "reclaim at 100ms",
		"release reclaim":                        "release at 100ms",
		"reclaim release":                        "release at 100ms",
		"reclaim 99ms release":                   "release at 199ms",
		"release 99ms release 2ms reclaim":       "release at 100ms",
		"release 60ms release 60ms release":      "release at 100ms, release at 220ms",
		"release 100ms reclaim":                  "release at 100ms, reclaim at 200ms",
		"release 1s release reclaim 1s reclaim":  "release at 100ms, release at 1.1s, reclaim at 2.1s",
		"release 1s reclaim 1s reclaim  release": "release at 100ms, reclaim at 1.1s, release at 2.1s",
	} {
		synctest.Test(t, func(t *testing.T) {
			signals, requests, begin := make(chan os.Signal), make(chan Request, 1), time.Now()
			go ReadSignals(t.Context(), signals, releaseSignal, requests, log.New(io.Discard, "", 0))
			go send(t, signals, script)
			var got []string
			for end := time.After(time.Minute); end != nil; {
				select {
				case request := <-requests:
					got = append(got, fmt.Sprint(map[Request]string{Release: "release", Reclaim: "reclaim"}[request], " at ", time.Since(begin)))
				case <-end:
					end = nil
				}
			}
			assert.Equal(t, want, strings.Join(got, ", "), script)
		})
	}
}

func TestTheLatestRequestWaitsForTheExporterToStart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		signals, requests := make(chan os.Signal), make(chan Request, 1)
		go ReadSignals(t.Context(), signals, releaseSignal, requests, log.New(io.Discard, "", 0))
		send(t, signals, "release 1s reclaim 1s")
		assert.Equal(t, Reclaim, <-requests)
	})
}
