package stat

import (
	"cmp"
	"errors"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

var (
	// stopSignals end a series of runs, even if the command survives them.
	stopSignals = []os.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM}
	// otherSignals are those by which schedulers warn a job.
	otherSignals = []os.Signal{syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGALRM}
)

// signalName returns a name such as SIGTERM, or SIG34 for a signal that has none.
func signalName(s syscall.Signal) string {
	return cmp.Or(unix.SignalName(s), "SIG"+strconv.Itoa(int(s)))
}

// relay passes the signals that are sent to wavecount on to the command.
type relay struct {
	signals chan os.Signal
	pipe    chan os.Signal
	stop    atomic.Int32 // the first of stopSignals to have come
}

func newRelay() *relay {
	r := &relay{signals: make(chan os.Signal, 16), pipe: make(chan os.Signal, 1)}
	for _, s := range slices.Concat(stopSignals, otherSignals) {
		if !signal.Ignored(s) { // under nohup, the command must inherit that
			signal.Notify(r.signals, s)
		}
	}
	// A reader that goes away is then an error, and does not orphan the command.
	signal.Notify(r.pipe, syscall.SIGPIPE)
	return r
}

func (r *relay) close() {
	signal.Stop(r.signals)
	signal.Stop(r.pipe)
}

// start starts a command, and relays signals to it until stop.
func (r *relay) start(cmd *exec.Cmd) (began time.Time, stop func(), err error) {
	// An older witness would vouch for signals that came before the command.
	witness := newWitness()
	began = time.Now()
	if err := cmd.Start(); err != nil {
		witness.dismiss()
		return began, nil, err
	}
	quit, done := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(done)
		// Signals can arrive out of order, so a witness may tell of one that is yet to come.
		witnessed := map[os.Signal]bool{}
		for {
			select {
			case s := <-r.signals:
				// A terminal or a launcher signals the whole group. A second
				// copy would tell many programs to skip their clean-up.
				r.note(s)
				old := witness
				witness = newWitness()
				if seen := old.dismiss(); seen != nil {
					r.note(seen)
					witnessed[seen] = true
				}
				group, err := syscall.Getpgid(cmd.Process.Pid)
				if !witnessed[s] || err != nil || group != syscall.Getpgrp() {
					_ = cmd.Process.Signal(s) // it fails only if the process has ended
				}
				delete(witnessed, s)
			case <-quit:
				return
			}
		}
	}()
	return began, func() {
		close(quit)
		<-done
		witness.dismiss()
	}, nil
}

func (r *relay) note(s os.Signal) {
	if number, ok := s.(syscall.Signal); ok && slices.Contains(stopSignals, s) {
		r.stop.CompareAndSwap(0, int32(number))
	}
}

// stopped returns the signal that asked for an end, or 0. No command is running.
func (r *relay) stopped() syscall.Signal {
	for len(r.signals) > 0 {
		r.note(<-r.signals)
	}
	return syscall.Signal(r.stop.Load())
}

// witness is an idle process in our process group. Go does not say who sent a
// signal, but one that reached the witness too was sent to the group. Without
// a shell it is nil, and every signal is passed on.
type witness struct {
	cmd   *exec.Cmd
	input io.Closer
}

func newWitness() *witness {
	// SIGQUIT is trapped so that it leaves no core file.
	cmd := exec.Command(shell, "-c", `trap "exit 1" QUIT; echo; read -r line; exit 0`)
	cmd.Env = []string{}
	input, err := cmd.StdinPipe()
	if err != nil {
		return nil
	}
	ready, err := cmd.StdoutPipe()
	if err != nil {
		_ = input.Close() // nothing was written
		return nil
	}
	if cmd.Start() != nil {
		return nil
	}
	_, _ = ready.Read(make([]byte, 1)) // if it has died already, dismiss says so
	return &witness{cmd, input}
}

// dismiss ends the witness, and returns the signal that had reached it, or nil.
func (w *witness) dismiss() os.Signal {
	if w == nil {
		return nil
	}
	_ = w.input.Close() // nothing was written
	var exit *exec.ExitError
	if !errors.As(w.cmd.Wait(), &exit) {
		return nil
	}
	if status, ok := exit.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return status.Signal()
	}
	return syscall.SIGQUIT // the one that it traps
}
