package formula

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/wavecount/wavecount/internal/limits"
)

// String returns the formula's text, such as "(100*$0)/$1" or "max($0,$1)". "$N" is the sum at
// index N. Every operation within another has parentheses, so there are no rules of precedence.
func (f *Formula) String() string {
	switch f.op {
	case constantOp:
		return strconv.FormatFloat(f.constant, 'g', -1, 64)
	case inputOp:
		return "$" + strconv.Itoa(f.input)
	}
	texts := make([]string, len(f.operands))
	for i, operand := range f.operands {
		texts[i] = operand.String()
		if operand.operands != nil && operand.op != Max && operand.op != Min {
			texts[i] = "(" + texts[i] + ")"
		}
	}
	if f.op == Max || f.op == Min {
		return string(f.op) + "(" + strings.Join(texts, ",") + ")"
	}
	return strings.Join(texts, string(f.op))
}

// operandStart matches an input, a constant, or the opening of an operation.
var operandStart = regexp.MustCompile(`^(?:\$(\d+)|(-?[\d.]+(?:e[+-]?\d+)?)|(max|min|)\()`)

// Parse reads what [Formula.String] writes, for an event that has the given number of inputs.
// The empty text is a count, whose value is its first input.
func Parse(text string, inputs int) (*Formula, error) {
	p := parser{rest: cmp.Or(text, "$0"), inputs: inputs}
	f := p.operation("", 0)
	if f == nil || p.rest != "" {
		return nil, fmt.Errorf("%.80q is not a formula of %d inputs that nests at most %d deep", text, inputs, limits.Nesting)
	}
	return f, nil
}

// parser reads a formula from the left. Its methods return nil if the text is faulty.
type parser struct {
	rest   string
	inputs int
}

// skip passes over a prefix, and reports whether it was there.
func (p *parser) skip(prefix string) (found bool) {
	p.rest, found = strings.CutPrefix(p.rest, prefix)
	return found
}

// operation reads the operands of one operation. The op is that of a function such as max, or
// empty if it is still to be found between the first two operands.
func (p *parser) operation(op Op, depth int) *Formula {
	separator := ","
	var operands []*Formula
	for more := true; more; more = op != "" && p.skip(separator) {
		operand := p.operand(depth)
		if operand == nil {
			return nil
		}
		operands = append(operands, operand)
		if op == "" && p.rest != "" && strings.ContainsAny(p.rest[:1], "+-*/") {
			op, separator = Op(p.rest[:1]), p.rest[:1]
		}
	}
	return Apply(op, operands...)
}

func (p *parser) operand(depth int) *Formula {
	match := operandStart.FindStringSubmatch(p.rest)
	if match == nil || depth > limits.Nesting {
		return nil
	}
	p.skip(match[0])
	input, constant, function := match[1], match[2], match[3]
	if index, err := strconv.Atoi(input); err == nil && index < p.inputs {
		return Input(index)
	}
	if x, err := strconv.ParseFloat(constant, 64); err == nil {
		return Constant(x)
	}
	if input != "" || constant != "" {
		return nil
	}
	inner := p.operation(Op(function), depth+1)
	if !p.skip(")") {
		return nil
	}
	return inner
}
