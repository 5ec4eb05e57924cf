package format

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"

	"github.com/wavecount/wavecount/internal/core/number"
)

// A spreadsheet saves a number as it shows it: with the decimal mark and the grouping of its
// locale, and often rounded. This file reads such numbers. Most show their own notation. The few
// that do not, such as 1,234, are decided by the rest of the file or refused.

var (
	numeralParts = regexp.MustCompile(`^([+-]?)([\d.,' ]*\d[\d.,' ]*)(?:[eE]([+-]?\d{1,3}))?$`)
	// groupedDigits also matches the Indian way of grouping, as in 12,34,567.
	groupedDigits = regexp.MustCompile(`^[1-9]\d{0,2}([.,' ]\d{2,3})*[.,' ]\d{3}$`)
	// plainSigns replaces the typographic spaces, apostrophe and minus sign of some locales.
	plainSigns = strings.NewReplacer("\u00a0", " ", "\u202f", " ", "\u2009", " ", "\u2019", "'", "\u2212", "-")
)

// numeral is a number as a cell has it.
type numeral struct {
	sign, whole, fraction, exponent string
	// decimal and grouping are the marks that it has, or 0.
	decimal, grouping byte
	// ambiguous says that its one mark, which is taken as decimal, may just as well be grouping.
	ambiguous bool
}

// splitNumeral reports false if the cell is no number in any notation.
func splitNumeral(cell string) (n numeral, ok bool) {
	parts := numeralParts.FindStringSubmatch(plainSigns.Replace(cell))
	if parts == nil {
		return n, false
	}
	digits := parts[2]
	n.sign, n.whole, n.exponent = parts[1], digits, parts[3]
	if last := strings.LastIndexAny(digits, ".,"); last >= 0 && strings.IndexByte(digits, digits[last]) == last {
		n.whole, n.fraction, n.decimal = digits[:last], digits[last+1:], digits[last]
		n.ambiguous = n.exponent == "" && isDigits(n.whole) && groupedDigits.MatchString(digits)
	}
	if first := strings.IndexAny(n.whole, ".,' "); first >= 0 {
		if !groupedDigits.MatchString(n.whole) {
			return n, false
		}
		n.grouping = n.whole[first]
		n.whole = strings.ReplaceAll(n.whole, string(n.grouping), "")
	}
	return n, isDigits(n.whole + n.fraction)
}

func isDigits(text string) bool {
	for _, c := range []byte(text) {
		if c < '0' || c > '9' {
			return false
		}
	}
	return text != ""
}

// asGrouped returns the other reading of an ambiguous numeral.
func (n numeral) asGrouped() numeral {
	return numeral{sign: n.sign, whole: n.whole + n.fraction, grouping: n.decimal}
}

// decimalMark returns the mark that the numeral shows its file to use, or 0 if it shows none.
func (n numeral) decimalMark() byte {
	switch {
	case n.ambiguous:
		return 0
	case n.grouping == '.':
		return ','
	case n.grouping == ',':
		return '.'
	default:
		return n.decimal
	}
}

func (n numeral) number() (number.Number, error) {
	text := strings.TrimPrefix(n.sign, "+") + n.whole
	if strings.Trim(n.fraction, "0") != "" || n.whole == "" {
		text += "." + n.fraction
	}
	if n.exponent != "" {
		text += "e" + n.exponent
	}
	return number.Parse(text)
}

// lastPlace returns what the last digit of a numeral in scientific notation stands for. If that is
// more than 1, the digits after it may have been rounded away.
func (n numeral) lastPlace() float64 {
	exponent, _ := strconv.Atoi(n.exponent) // The pattern has allowed only digits.
	return math.Pow10(exponent - len(n.fraction))
}

// notation is what all the cells of a file show of how it writes numbers.
type notation struct {
	// marks holds the decimal marks that some cell shows. A file with both decides nothing.
	marks map[byte]bool
	// pointsGroup says that a cell vouches for points as grouping, and pointsDoNot that one speaks
	// against it.
	pointsGroup, pointsDoNot bool
}

// surveyNotation reads the whole file once more. Only a file with a doubtful cell needs that.
func surveyNotation(path string) (*notation, error) {
	t, err := openTable(path)
	if err != nil {
		return nil, err
	}
	found := &notation{marks: map[byte]bool{}}
	whole := map[string]bool{}
	// A row that cannot be read ends the survey, and is reported when its turn comes.
	_ = t.each(func(r *row) error {
		for _, c := range []column{colStart, colEnd} {
			if n, ok := splitTimestamp(r[c]); ok {
				found.marks[n.decimalMark()] = true
				found.pointsGroup = found.pointsGroup || n.grouping == '.'
			}
		}
		n, ok := splitNumeral(r[colValue])
		if !ok {
			return nil
		}
		if _, known := whole[r[colCounter]]; !known {
			whole[strings.Clone(r[colCounter])] = knownToBeWhole(r[colCounter])
		}
		// A count has no fraction. This does not overrule rocprofv3's own notation, though.
		if native := t.separator == ',' && n.decimal == '.'; n.ambiguous && n.fraction != "000" && whole[r[colCounter]] && !native {
			n = n.asGrouped()
		}
		found.addValue(n)
		return nil
	})
	delete(found.marks, 0)
	if len(found.marks) == 0 && t.separator == ',' {
		found.marks[nativeOnly] = true
	}
	return found, nil
}

// nativeOnly stands in [notation.marks] for a file that has commas between its cells and shows no
// mark. A point in it is rocprofv3's own decimal point, while a comma remains in doubt.
const nativeOnly = 1

func (found *notation) addValue(n numeral) {
	found.marks[n.decimalMark()] = true
	if n.exponent != "" || n.ambiguous {
		return
	}
	// A spreadsheet that expects decimal commas takes rocprofv3's 16384.000000 for a number with
	// grouping, and saves it as 16.384.000.000. Every value but 0 then has at least seven digits.
	small := len(n.whole) < 7 && strings.Trim(n.whole, "0") != ""
	found.pointsGroup = found.pointsGroup || n.decimal == ',' || n.decimal == 0 && small
	found.pointsDoNot = found.pointsDoNot || n.decimal == '.' || n.grouping == 0 && len(n.whole) > 3
}

// numberReader reads the values and the times of one file.
type numberReader struct {
	path     string
	notation *notation // It is nil until a cell needs it.
	// These are the finest steps of the timestamps in scientific notation, and of those that have
	// more digits than a spreadsheet keeps. A single cell says little, since it may end in zeros.
	scientificStep, longStep float64
}

// value reads a cell of Counter_Value. The number is undefined for an empty cell and for "nan".
func (r *numberReader) value(cell string) (number.Number, error) {
	if whole, fraction, _ := strings.Cut(cell, "."); isDigits(cell) || isDigits(whole) && isDigits(fraction) && len(fraction) > 3 {
		return number.Parse(cell) // This is how rocprofv3 writes nearly every value.
	}
	n, ok := splitNumeral(cell)
	switch word := strings.ToLower(strings.TrimLeft(cell, "+-")); {
	case cell == "", word == "nan", word == "inf", word == "undefined":
		return number.Number{}, nil
	case !ok:
		return number.Number{}, fmt.Errorf("%.40q is not a number", cell)
	case n.ambiguous, n.grouping == '.' && n.decimal == 0:
		var err error
		if n, err = r.decide(n); err != nil {
			return number.Number{}, fmt.Errorf("%.40q %w", cell, err)
		}
	}
	value, err := n.number()
	return value.EstimatedIf(n.exponent != "" && n.lastPlace() > 1 && value.Float64() != 0), err
}

// decide settles a doubtful numeral by the file's notation. Its error goes on from the cell's text.
func (r *numberReader) decide(n numeral) (_ numeral, err error) {
	if r.notation == nil {
		if r.notation, err = surveyNotation(r.path); err != nil {
			return n, err
		}
	}
	switch marks := r.notation.marks; {
	case !n.ambiguous && (!r.notation.pointsGroup || r.notation.pointsDoNot):
		return n, errors.New("may be a fraction whose decimal point a spreadsheet took for grouping; use the file as rocprofv3 wrote it")
	case !n.ambiguous, len(marks) == 1 && marks[n.decimal], marks[nativeOnly] && n.decimal == '.':
		return n, nil
	case len(marks) == 1 && !marks[nativeOnly]:
		return n.asGrouped(), nil
	default:
		return n, fmt.Errorf("may have a fraction or be %s%s%s, and the other cells do not say which; save the numbers without grouping, and with more than three decimals",
			n.sign, n.whole, n.fraction)
	}
}

// splitTimestamp is [splitNumeral] for a number of nanoseconds, which has no fraction.
func splitTimestamp(cell string) (numeral, bool) {
	n, ok := splitNumeral(cell)
	if n.ambiguous {
		n = n.asGrouped()
	}
	return n, ok && n.sign != "-"
}

// spreadsheetDigits is how many digits of a number spreadsheets keep.
const spreadsheetDigits = 15

// timestamp reads a cell with a time in nanoseconds.
func (r *numberReader) timestamp(cell string) (uint64, error) {
	n, ok := numeral{whole: cell}, true
	if !isDigits(cell) {
		n, ok = splitTimestamp(cell)
	}
	value, err := n.number()
	if !ok || err != nil || value.Float64() >= math.MaxInt64 {
		return 0, fmt.Errorf("%.40q is not a time in nanoseconds", cell)
	}
	ns, exact := value.Uint64()
	if !exact {
		ns = uint64(value.Float64())
	}
	switch extra := len(n.whole) - spreadsheetDigits; {
	case ns == 0:
	case n.exponent != "":
		// A number that has been a float64 is rounded to 53 bits, however many digits it shows.
		r.scientificStep = finer(r.scientificStep, max(n.lastPlace(), float64(ns>>52), 1))
	case extra > 1 && strings.Trim(n.whole[spreadsheetDigits:], "0") == "":
		// One zero proves nothing, since AMD's clocks tick every 10 ns.
		r.longStep = finer(r.longStep, math.Pow10(extra))
	case extra > 1:
		r.longStep = 1
	}
	return ns, nil
}

func finer(known, step float64) float64 {
	if known == 0 {
		return step
	}
	return min(known, step)
}

// timeStep returns how many nanoseconds the file's timestamps are rounded to, or 1 if they are not.
func (r *numberReader) timeStep() float64 { return max(r.scientificStep, r.longStep, 1) }
