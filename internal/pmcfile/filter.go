package pmcfile

import (
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"strconv"
	"strings"
	"unicode"

	"github.com/wavecount/wavecount/internal/limits"
)

// maxPatternBytes leaves room for a list of some hundred kernel names.
const maxPatternBytes = 16 << 10

// Filter chooses the launches that a job counts. The zero value chooses all.
type Filter struct {
	// Include and Exclude are nil if not given. Each may match anywhere in a kernel's name, as it
	// is written in the source code.
	Include, Exclude *regexp.Regexp
	Iterations       Ranges
}

// IsZero reports whether the filter has no condition.
func (f Filter) IsZero() bool {
	return f.Include == nil && f.Exclude == nil && len(f.Iterations) == 0
}

// Range is the iterations from First to Last, both included. An iteration is a launch's number
// among the launches of the same kernel, from 1.
type Range struct{ First, Last uint64 }

// Ranges is a union of ranges. With none, it holds every iteration.
type Ranges []Range

// String returns a form that [ParseRanges] reads, such as "1,8-12".
func (rs Ranges) String() string {
	parts := make([]string, len(rs))
	for i, r := range rs {
		parts[i] = strconv.FormatUint(r.First, 10)
		if r.Last != r.First {
			parts[i] += "-" + strconv.FormatUint(r.Last, 10)
		}
	}
	return strings.Join(parts, ",")
}

var dash = regexp.MustCompile(`\s*[\p{Pd}\x{2212}]\s*`)

// ParseRanges reads rocprofv3's iteration ranges, such as "[1, 3, [8-12]]". As in that tool,
// brackets only separate numbers, so "[1, 3]" does not hold 2.
func ParseRanges(text string) (Ranges, error) {
	var ranges Ranges
	separates := func(c rune) bool { return isSeparator(c) || c == '[' || c == ']' }
	for field := range strings.FieldsFuncSeq(dash.ReplaceAllString(text, "-"), separates) {
		from, to, isRange := strings.Cut(field, "-")
		if !isRange {
			to = from
		}
		first, err1 := strconv.ParseUint(from, 10, 64)
		last, err2 := strconv.ParseUint(to, 10, 64)
		switch {
		case err1 != nil || err2 != nil:
			return nil, fmt.Errorf(`%s is neither a number nor a range; write iterations as in "[1, 3, 8-12]"`, quote(field))
		case last < first:
			return nil, fmt.Errorf("the range %d-%d runs backwards; write %d-%d", first, last, last, first)
		case last == 0:
			return nil, errors.New("there is no iteration 0; a kernel's first launch is 1")
		}
		ranges = append(ranges, Range{first, last})
	}
	return ranges, nil
}

func (r *reader) compilePattern(pattern string) (*regexp.Regexp, error) {
	if len(pattern) > maxPatternBytes {
		return nil, fmt.Errorf("the pattern is longer than the limit of %d bytes", maxPatternBytes)
	}
	if strings.ContainsFunc(pattern, func(c rune) bool { return c > unicode.MaxASCII && unicode.Is(unicode.Quotation_Mark, c) }) {
		return nil, fmt.Errorf("%s has typographic quotes, which no kernel name has; use straight ones", quote(pattern))
	}
	tree, err := syntax.Parse(pattern, syntax.Perl)
	if bad, ok := errors.AsType[*syntax.Error](err); ok {
		remedy := "patterns are RE2 regular expressions"
		switch {
		case bad.Code == syntax.ErrMissingRepeatArgument:
			remedy = `write ".*" for any text`
		case strings.HasPrefix(bad.Expr, "(?"):
			remedy = "there is no lookaround, so use " + keyExclude + " to leave kernels out"
		}
		return nil, fmt.Errorf("%s in %s; %s", bad.Code, quote(pattern), remedy)
	}
	if err != nil {
		return nil, err
	}
	r.patternSteps += steps(tree)
	if r.patternSteps > limits.FileBytes {
		return nil, errors.New("with their repeats written out, the file's patterns are too large")
	}
	return regexp.Compile(pattern)
}

// steps estimates the size of the program that a pattern compiles to.
func steps(tree *syntax.Regexp) int {
	n := 1
	if tree.Op == syntax.OpLiteral {
		n = len(tree.Rune)
	}
	for _, sub := range tree.Sub {
		n += steps(sub) * max(1, tree.Min, tree.Max)
	}
	return n
}
