package worker

import (
	"fmt"
	"runtime/debug"
)

// Recover stops a panic, and passes it to report as an error that includes the stack. A panic must
// never unwind into C, so every callback from C defers Recover as its first statement:
//
//	defer worker.Recover("the record callback", sink.Fail)
func Recover(where string, report func(error)) {
	switch cause := recover().(type) {
	case nil:
	case error:
		report(fmt.Errorf("panic in %s: %w\n%s", where, cause, debug.Stack()))
	default:
		report(fmt.Errorf("panic in %s: %v\n%s", where, cause, debug.Stack()))
	}
}

// Guard runs f and returns its error or its panic.
func Guard(where string, f func() error) (err error) {
	defer Recover(where, func(panicked error) { err = panicked })
	return f()
}
