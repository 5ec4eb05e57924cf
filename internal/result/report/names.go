package report

import (
	"slices"
	"strings"
	"unicode"
)

// A long name is cut down to these lengths, in characters. The JSON has names whole.
const (
	nameWidth = 100
	nameTail  = nameWidth / 3
	// sharedHead is what is kept of the beginning of names that would otherwise look alike, and
	// excerptWidth of each place at which they differ.
	sharedHead   = 24
	excerptWidth = 37
	// maxExcerpts bounds the length of a name that differs from the others in many places.
	maxExcerpts = 8
)

// ShortNames returns what a table shows for each of its names. A long name loses its middle. It
// keeps the end, since the names of C++ templates often differ only there. Names that differ only
// in the middle, as those of Kokkos and PyTorch do, show the places where they differ.
func ShortNames(names []string) map[string]string {
	short, alike := map[string]string{}, map[string][][]rune{}
	for _, name := range names {
		if _, known := short[name]; known {
			continue
		}
		short[name] = name
		if runes := []rune(name); len(runes) > nameWidth {
			short[name] = string(runes[:nameWidth-nameTail-3]) + "..." + tailOf(runes)
			alike[short[name]] = append(alike[short[name]], runes)
		}
	}
	for _, group := range alike {
		if len(group) > 1 {
			tellApart(short, group, []string{string(group[0][:sharedHead])})
		}
	}
	return short
}

func tailOf(name []rune) string { return string(name[len(name)-nameTail:]) }

// tellApart sets the short forms of different names that so far have the same excerpts.
func tellApart(short map[string]string, names [][]rune, excerpts []string) {
	if len(names) == 1 || len(excerpts) > maxExcerpts {
		for _, name := range names {
			short[string(name)] = strings.Join(excerpts, "...") + "..." + tailOf(name)
		}
		return
	}
	shared := len(names[0])
	for _, name := range names[1:] {
		n := 0
		for n < min(shared, len(name)) && name[n] == names[0][n] {
			n++
		}
		shared = n
	}
	// The excerpt begins with the word, such as Heat::Flux, in which the names begin to differ.
	from := shared
	for from > shared-excerptWidth/2 && isInWord(names[0][from-1]) {
		from--
	}
	byExcerpt := map[string][][]rune{}
	for _, name := range names {
		excerpt := string(name[from:min(from+excerptWidth, len(name))])
		byExcerpt[excerpt] = append(byExcerpt[excerpt], name)
	}
	for excerpt, group := range byExcerpt {
		tellApart(short, group, append(slices.Clip(excerpts), excerpt))
	}
}

func isInWord(c rune) bool { return unicode.IsLetter(c) || unicode.IsDigit(c) || c == '_' || c == ':' }
