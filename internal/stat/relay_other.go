//go:build !linux

package stat

import (
	"os"
	"syscall"
)

// relay does nothing here, where Run refuses to start a command.
type relay struct{}

func newRelay() *relay                      { return &relay{} }
func (*relay) close()                       {}
func (*relay) to(*os.Process) (stop func()) { return func() {} }
func (*relay) stopped() syscall.Signal      { return 0 }
