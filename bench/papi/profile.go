//go:build linux && amd64

package main

import (
	"time"

	"github.com/wavecount/wavecount/internal/nvidia/cuptiapi"
)

// stage names a part of a cycle in the results.
type stage string

const (
	beforeCalls  stage = "before"
	popping      stage = "pop"
	stopping     stage = "stop"
	decoding     stage = "decode"
	evaluating   stage = "evaluate"
	betweenCalls stage = "between"
	afterCalls   stage = "after"
	wholeRead    stage = "read"
	evaluated    stage = "evaluated" // a count
	callsOutside stage = "outside"
	wholeCycle   stage = "cycle"
)

var stageTitles = []struct {
	stage stage
	title string
}{
	{beforeCalls, "Until the first CUPTI call"},
	{popping, "PopRange"},
	{stopping, "Stop"},
	{decoding, "DecodeData"},
	{evaluating, "Evaluating, and other calls"},
	{betweenCalls, "Between calls"},
	{afterCalls, "From the last value to the return"},
	{wholeRead, "The Read"},
	{evaluated, "Ranges or samples evaluated"},
	{callsOutside, "CUPTI calls outside the Read"},
	{wholeCycle, "The cycle"},
}

const evaluateCall = "cuptiProfilerHostEvaluateToGpuValues"

func stageOf(call string) stage {
	switch call {
	case "cuptiRangeProfilerPopRange":
		return popping
	case "cuptiRangeProfilerStop":
		return stopping
	case "cuptiRangeProfilerDecodeData", "cuptiPmSamplingDecodeData":
		return decoding
	default:
		return evaluating
	}
}

type period struct{ from, to time.Time }

func (p period) length() time.Duration { return max(p.to.Sub(p.from), 0) }

// of returns the part of a call that lies in the period, which may be empty.
func (p period) of(call cuptiapi.Call) period {
	if call.Began.After(p.from) {
		p.from = call.Began
	}
	if call.Ended.Before(p.to) {
		p.to = call.Ended
	}
	return p
}

// cycle is a launch and the read after it.
type cycle struct{ whole, read period }

// stages shares out the cycle's time, in nanoseconds, given calls that are in
// order and do not overlap. The read's own calls end with its last value: a
// restart that runs beside the reader's return does not hold it up.
func (c cycle) stages(calls []cuptiapi.Call) map[stage]float64 {
	stages := map[stage]float64{wholeRead: float64(c.read.length()), wholeCycle: float64(c.whole.length())}
	own := period{c.read.from, c.read.from}
	for _, call := range calls {
		if call.Name == evaluateCall && call.Ended.After(c.read.from) && !call.Ended.After(c.read.to) {
			own.to = call.Ended
			stages[evaluated]++
		}
	}
	gap, reached := beforeCalls, own.from
	for _, call := range calls {
		stages[callsOutside] += float64(c.whole.of(call).length() - c.read.of(call).length())
		if part := own.of(call); part.length() > 0 {
			stages[gap] += float64(part.from.Sub(reached))
			stages[stageOf(call.Name)] += float64(part.length())
			gap, reached = betweenCalls, part.to
		}
	}
	stages[afterCalls] = float64(c.read.to.Sub(reached))
	return stages
}

// series is one run of work.reads.
type series struct{ title, column, name string }

// profile returns the lines of a table with a column for each series.
func (r results) profile(all []series) [][]string {
	lines := [][]string{{"Median, 1 event"}}
	for _, s := range all {
		lines[0] = append(lines[0], s.title)
	}
	for _, row := range stageTitles {
		cells := []string{row.title}
		for _, s := range all {
			cells = append(cells, r.show(s.column+"/"+string(row.stage)+"-"+s.name))
		}
		lines = append(lines, cells)
	}
	return lines
}
