//go:build linux && amd64

package perf

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/multi"
)

const (
	withTimes = unix.PERF_FORMAT_TOTAL_TIME_ENABLED | unix.PERF_FORMAT_TOTAL_TIME_RUNNING
	// groupHeader is the most words that precede a group's values: their
	// number and the two times.
	groupHeader = 3
	// nowhere is the place of a word that the caller did not ask for.
	nowhere = -1
)

// group is events and the place of each in the caller's totals.
type group struct {
	specs  []spec
	places []int
}

// layout sorts the counters of a set into the two groups.
type layout struct {
	software, hardware group
	enabled, running   int
}

func newLayout(counters []driver.Counter) (layout, error) {
	l := layout{enabled: nowhere, running: nowhere}
	for place, counter := range counters {
		switch counter {
		case timeEnabled:
			l.enabled = place
		case timeRunning:
			l.running = place
		default:
			s, err := specOf(counter)
			if err != nil {
				return layout{}, err
			}
			g := &l.software
			if s.hardware() {
				g = &l.hardware
			}
			g.specs, g.places = append(g.specs, s), append(g.places, place)
		}
	}
	return l, nil
}

// reading is one read system call, and the place to which each word is added.
type reading struct {
	fd     int
	places []int
}

type probe struct {
	source   source
	fds      []int
	readings []reading
	words    []uint64 // room for the longest reading
	// switches is the place of context switches if getrusage supplies them.
	switches int
	closed   bool
}

// open makes a group that is not yet counting, and returns its descriptors. An
// event that joins a running group may not count until the next context switch.
func (p *probe) open(specs []spec, thread int, bits, format uint64) ([]int, error) {
	first, leader := len(p.fds), -1
	for i, s := range specs {
		attr := s.attr()
		attr.Bits |= bits
		attr.Read_format = format
		if i == 0 {
			attr.Bits |= unix.PerfBitDisabled
		}
		fd, err := p.source.open(&attr, thread, leader)
		if err != nil {
			return nil, openError(s, i > 0, err)
		}
		p.fds = append(p.fds, fd)
		leader = p.fds[first]
	}
	return p.fds[first:], nil
}

func (p *probe) start(specs []spec, thread int, bits, format uint64) ([]int, error) {
	fds, err := p.open(specs, thread, bits, format)
	if err != nil {
		return nil, err
	}
	if err := p.source.enable(fds[0]); err != nil {
		return nil, fmt.Errorf("starting %s: %w", specs[0], err)
	}
	return fds, nil
}

// attachThread counts one thread, with one read for each group.
func (p *probe) attachThread(l layout, thread int) error {
	attach := func(g group, format uint64, header ...int) error {
		if len(g.specs) == 0 {
			return nil
		}
		if len(g.specs) > 1 { // the kernel allocates for a group's read, and not for a lone event's
			format |= unix.PERF_FORMAT_GROUP
			header = append(append([]int{nowhere}, header...), g.places...)
		} else {
			header = append([]int{g.places[0]}, header...)
		}
		fds, err := p.start(g.specs, thread, 0, format)
		if err != nil {
			return err
		}
		p.readings = append(p.readings, reading{fds[0], header})
		return nil
	}
	if err := attach(l.software, 0); err != nil {
		return err
	}
	return attach(l.hardware, withTimes, l.enabled, l.running)
}

func (p *probe) Read(dst []uint64) error {
	if p.closed {
		return fmt.Errorf("reading CPU counters: %w", os.ErrClosed)
	}
	clear(dst)
	for _, r := range p.readings {
		words := p.words[:len(r.places)]
		n, err := p.source.read(r.fd, words)
		if err != nil || n != len(words) {
			return &driver.Error{Kind: driver.ErrLost, Detail: fmt.Sprintf("reading CPU counters gave %d of %d values", n, len(words)), Cause: err}
		}
		for i, place := range r.places {
			if place != nowhere {
				dst[place] += words[i]
			}
		}
	}
	if p.switches != nowhere {
		var usage unix.Rusage
		if err := unix.Getrusage(unix.RUSAGE_SELF, &usage); err != nil {
			return &driver.Error{Kind: driver.ErrLost, Detail: "getrusage failed", Cause: err}
		}
		dst[p.switches] = uint64(usage.Nvcsw + usage.Nivcsw)
	}
	return nil
}

func (p *probe) Close() error {
	p.closed = true
	return p.detach()
}

func (p *probe) detach() error {
	var errs []error
	for _, fd := range p.fds {
		if err := p.source.close(fd); err != nil {
			errs = append(errs, fmt.Errorf("closing a CPU counter: %w", err))
		}
	}
	p.fds, p.readings = nil, nil
	return multi.Join(errs...)
}
