// Package demangle turns the symbols of C++ kernels into the names that their authors wrote.
package demangle

import (
	"strconv"
	"strings"

	"github.com/ianlancetaylor/demangle"
)

// lengthBits limits a name to 2^14 bytes. A symbol can refer back to its own earlier parts, so a
// short one can stand for a name of gigabytes.
const lengthBits = 14

// Name returns the demangled form of a symbol, cut off at 16 KiB. It returns a symbol that is not
// mangled as it is.
func Name(symbol string) string {
	name, err := demangle.ToString(withoutFileID(symbol), demangle.MaxLength(lengthBits))
	if err != nil {
		return symbol
	}
	return name
}

// withoutFileID removes what nvcc puts before the symbol of a kernel that is local to its file, in
// code that is linked from several files as NCCL's is. That is "__nv_static_", a length, and an ID of
// that length between two underscores.
func withoutFileID(symbol string) string {
	rest, isLocal := strings.CutPrefix(symbol, "__nv_static_")
	digits, rest, _ := strings.Cut(rest, "_")
	length, err := strconv.Atoi(digits)
	if !isLocal || err != nil || length < 0 || length >= len(rest) {
		return symbol
	}
	return rest[length+1:]
}
