// Package demangle turns the symbols of C++ kernels into the names that their authors wrote.
package demangle

import "github.com/ianlancetaylor/demangle"

// lengthBits limits a name to 2^14 bytes. A symbol can refer back to its own earlier parts, so a
// short one can stand for a name of gigabytes.
const lengthBits = 14

// Name returns the demangled form of a symbol, cut off at 16 KiB. It returns a symbol that is not
// mangled as it is.
func Name(symbol string) string {
	return demangle.Filter(symbol, demangle.MaxLength(lengthBits))
}
