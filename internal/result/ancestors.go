package result

import (
	"iter"
	"os"
	"strconv"
	"strings"
)

// maxAncestors ends the walk if process numbers are reused while it goes on.
const maxAncestors = 64

// ancestor is the number of a process that started this one, directly or not.
type ancestor int

// ancestors yields this process's parent, that one's parent and so on, as far as Linux shows them.
func ancestors() iter.Seq[ancestor] {
	return func(yield func(ancestor) bool) {
		a := ancestor(os.Getppid())
		for range maxAncestors {
			if a <= 0 || !yield(a) {
				return
			}
			_, rest, _ := strings.Cut(a.read("status"), "\nPPid:\t")
			digits, _, _ := strings.Cut(rest, "\n")
			parent, _ := strconv.Atoi(digits) // A parent that is not shown becomes 0.
			a = ancestor(parent)
		}
	}
}

// read returns one of the process's files in /proc, or "" if we may not see it.
func (a ancestor) read(name string) string {
	data, _ := os.ReadFile("/proc/" + strconv.Itoa(int(a)) + "/" + name)
	return string(data)
}
