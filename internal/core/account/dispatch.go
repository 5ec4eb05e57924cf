package account

import (
	"fmt"
	"time"
)

// Dispatch describes, for an error, a launch whose counts have not arrived. Users see it as
// counters.PendingDispatch, which has the same fields and documents them.
type Dispatch struct {
	Kernel   string
	Thread   int
	Age      time.Duration
	Finished bool
}

func (d Dispatch) String() string {
	text := "unnamed work"
	if d.Kernel != "" {
		text = fmt.Sprintf("kernel %q", d.Kernel)
	}
	if d.Thread != 0 {
		text += fmt.Sprintf(" from thread %d", d.Thread)
	}
	state := "not finished"
	if d.Finished {
		state = "finished but without a record"
	}
	if d.Age > 0 {
		state += fmt.Sprintf(" after %v", d.Age.Round(time.Millisecond))
	}
	return text + ", " + state
}
