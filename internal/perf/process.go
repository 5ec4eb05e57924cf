//go:build linux && amd64

package perf

import (
	"errors"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/wavecount/wavecount/counters/driver"
)

// The kernel has no event for a whole process. One is opened on each thread,
// and threads made later inherit it from their maker. A thread that is made
// while this goes on may or may not have inherited, and nothing tells which:
// skipping it could lose its counts, and opening it could double them. So the
// descriptors are kept only if, once they are all open, no such thread exists.

// attachPatience bounds the search for a moment in which no thread is made.
const attachPatience = 5 * time.Second

func (d *device) attachProcess(p *probe, l layout) error {
	d.switchesWithoutPrivilege(p, &l.software)
	if len(l.software.specs)+len(l.hardware.specs) == 0 {
		return nil
	}
	for deadline := time.Now().Add(attachPatience); time.Now().Before(deadline); {
		threads, err := listThreads()
		if err != nil {
			return err
		}
		for _, thread := range threads {
			// ESRCH is a thread that has ended, which leaves nothing to count.
			if err := p.attachHeritable(l, thread, d.inherit); err != nil && !errors.Is(err, unix.ESRCH) {
				return err
			}
		}
		if complete, err := noOtherThread(threads, deadline); complete || err != nil {
			return err
		}
		if err := p.detach(); err != nil {
			return err
		}
	}
	return &driver.Error{
		Kind:   driver.ErrBusy,
		Detail: "the process kept making threads for " + attachPatience.String() + ", so CPU events could not be attached to each exactly once",
		Remedy: "start the set before the threads, or count one thread",
	}
}

// switchesWithoutPrivilege takes context switches out of g if the kernel will
// not count them for this user, as by default it will not. Every process may
// have the same number from getrusage.
func (d *device) switchesWithoutPrivilege(p *probe, g *group) {
	i := slices.IndexFunc(g.specs, func(s spec) bool { return s.config == unix.PERF_COUNT_SW_CONTEXT_SWITCHES })
	if i >= 0 && errors.Is(d.try(g.specs[i:i+1], 0), driver.ErrPermission) {
		p.switches = g.places[i]
		g.specs, g.places = slices.Delete(g.specs, i, i+1), slices.Delete(g.places, i, i+1)
	}
}

// attachHeritable counts a thread and those that it goes on to make. Each event
// is read by itself, because reading an inherited group fails with ECHILD
// whenever one of those threads is just beginning or ending.
func (p *probe) attachHeritable(l layout, thread int, inherit uint64) error {
	for i, place := range l.software.places {
		fds, err := p.start(l.software.specs[i:i+1], thread, inherit, 0)
		if err != nil {
			return err
		}
		p.readings = append(p.readings, reading{fds[0], []int{place}})
	}
	if len(l.hardware.specs) == 0 {
		return nil
	}
	fds, err := p.start(l.hardware.specs, thread, inherit, withTimes)
	if err != nil {
		return err
	}
	enabled, running := l.enabled, l.running
	for i, fd := range fds {
		p.readings = append(p.readings, reading{fd, []int{l.hardware.places[i], enabled, running}})
		enabled, running = nowhere, nowhere // the leader's times are the group's
	}
	return nil
}
