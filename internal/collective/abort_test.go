package collective

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestStuckSurvivesAnAbort(t *testing.T) {
	var (
		aborted = &Wait{Operation: "AllReduce", Sequence: 7, Duration: time.Minute, TimedOut: true, Over: true}
		waiting = &Wait{Operation: "AllReduce", Sequence: 7, Duration: time.Minute, TimedOut: true}
	)
	for name, ranks := range map[string][]Rank{
		"rank 1 hangs in earlier work": job(at(8, 8, 8, aborted), at(8, 7, 7, waiting), at(8, 8, 8, aborted)),
		"rank 0 hangs in earlier work": job(at(8, 7, 7, waiting), at(8, 8, 8, aborted), at(8, 8, 8, aborted)),
	} {
		assert.NotNil(t, NewReport(ranks).Communicators[0].Stuck, name)
	}
}

func TestOneLateGroupMakesNoStraggler(t *testing.T) {
	usual, waited := timed("AllReduce", ms), timed("AllReduce", ms)
	for range 2 {
		usual.Latency.Add(ms)
		waited.Latency.Add(time.Second)
	}
	assert.Nil(t, NewReport(job(with(usual), with(waited), with(waited))).Communicators[0].Straggler)
}
