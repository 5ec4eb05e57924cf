package account

import "github.com/wavecount/wavecount/counters/driver"

// Rows receives a set's per-kernel rows. The ledger calls it with its own lock
// held, often inside a vendor's callback, so no method may wait.
type Rows interface {
	// Stacks says whether rows need the launcher's stack.
	Stacks() bool
	// Select is called in launch order. It returns which launch of its kernel
	// this is, from 1, or 0 if the launch gets no row.
	Select(kernel string) (iteration uint64)
	// Add takes the row of a selected launch, and may keep it.
	Add(row Row)
}

// Row is one dispatch with what it counted.
type Row struct {
	Ticket    driver.Ticket
	Launch    driver.Launch
	Iteration uint64
	Region    string
	Stack     []uintptr
	// Record's values follow the order of the account's counters.
	Record driver.Record
}
