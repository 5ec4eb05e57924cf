//go:build !linux

package stat

import (
	"errors"
	"os/exec"
	"syscall"
	"time"
)

func signalName(s syscall.Signal) string { return s.String() }

// relay does nothing here, where Measure refuses to start a command.
type relay struct{}

func newRelay() *relay                 { return &relay{} }
func (*relay) close()                  {}
func (*relay) stopped() syscall.Signal { return 0 }

func (*relay) start(*exec.Cmd) (began time.Time, stop func(), err error) {
	return began, nil, errors.ErrUnsupported
}
