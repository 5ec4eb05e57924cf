package metric

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/wavecount/wavecount/internal/limits"
)

// maxExpressionBytes is about 250 times the length of the longest expression that AMD ships.
const maxExpressionBytes = 64 << 10

// op is the kind of a node in any of this package's trees.
type op uint8

const (
	opNumber op = iota
	opName
	opAdd
	opSub
	opMul
	opDiv
	opMax
	opMin
	opMean
	opReduce
	opSelect
	opAccumulate
)

var (
	reductions = map[string]op{"sum": opAdd, "max": opMax, "min": opMin, "avr": opMean, "avg": opMean}
	pointwise  = map[string]op{"pmax": opMax, "pmin": opMin, "pavg": opMean}
	infix      = map[string]op{"+": opAdd, "-": opSub, "*": opMul, "/": opDiv}

	// tokenPattern skips spaces and "//" comments, and captures a number with a signed exponent,
	// another number, a name, one other character, or the end. A number includes any letters that
	// follow it, so that "0x1p4" is refused as a whole.
	tokenPattern = regexp.MustCompile(`^(?:[ \t\r\n]|//.*)*([\d.][\w.]*[eE][+-]\d*|[\d.][\w.]*|\w+|.|$)`)
	isNumber     = regexp.MustCompile(`^[\d.]`).MatchString
	isName       = regexp.MustCompile(`^[A-Za-z_]`).MatchString
)

// syntax is a node of a parsed expression.
type syntax struct {
	op   op
	text string // the node's part of the source
	args []*syntax

	number     float64 // for opNumber
	name       string  // for opName and opAccumulate
	resolution string  // for opAccumulate: NONE, LOW_RES or HIGH_RES
	by         op      // for opReduce: how it combines the records
	axes       []axis  // for opSelect and opReduce; the latter's have no positions
}

// parser is a recursive descent parser. After the first error every token is empty, as at the end
// of the source, so the methods return without having to check for the error.
type parser struct {
	src         string
	token       string
	start, end  int // the offsets of token in src
	previousEnd int // the offset at which the previous token ended
	depth       int
	err         error
}

func parse(src string) (*syntax, error) {
	if len(src) > maxExpressionBytes {
		return nil, fmt.Errorf("the expression is longer than %d bytes", maxExpressionBytes)
	}
	p := &parser{src: src}
	p.next()
	tree := p.sum()
	if p.token != "" {
		p.expected("an operator")
	}
	return tree, p.err
}

func (p *parser) next() {
	if p.err != nil {
		return
	}
	match := tokenPattern.FindStringSubmatch(p.src[p.end:])
	p.token, p.previousEnd = match[1], p.end
	p.end += len(match[0])
	p.start = p.end - len(p.token)
}

func (p *parser) fail(at int, why string) {
	if p.err == nil {
		p.err = fmt.Errorf("column %d: %s", at+1, why)
	}
	p.token = ""
}

func (p *parser) expected(what string) {
	found := "the end"
	if p.token != "" {
		found = fmt.Sprintf("%.40q", p.token)
	}
	p.fail(p.start, "expected "+what+", found "+found)
}

func (p *parser) accept(token string) bool {
	if p.token != token {
		return false
	}
	p.next()
	return true
}

func (p *parser) expect(token string) {
	if !p.accept(token) {
		p.expected(strconv.Quote(token))
	}
}

func (p *parser) name(what string) string {
	name := p.token
	if !isName(name) {
		p.expected(what)
	}
	p.next()
	return name
}

// withText gives n the source from start up to the last token that was consumed.
func (p *parser) withText(n *syntax, start int) *syntax {
	if p.err == nil {
		n.text = p.src[start:p.previousEnd]
	}
	return n
}

func (p *parser) sum() *syntax { return p.chain("+", "-", p.product) }

func (p *parser) product() *syntax { return p.chain("*", "/", p.operand) }

// chain reads operands joined by the operators a and b, and groups them from the left.
func (p *parser) chain(a, b string, operand func() *syntax) *syntax {
	start := p.start
	left := operand()
	for p.token == a || p.token == b {
		n := &syntax{op: infix[p.token]}
		p.next()
		n.args = []*syntax{left, operand()}
		left = p.withText(n, start)
	}
	return left
}

// nested reads an expression inside parentheses, and limits how deeply those nest.
func (p *parser) nested() *syntax {
	p.depth++
	if p.depth > limits.Nesting {
		p.fail(p.start, fmt.Sprintf("nested more than %d deep", limits.Nesting))
	}
	n := p.sum()
	p.depth--
	return n
}

func (p *parser) operand() *syntax {
	start := p.start
	if p.accept("(") {
		n := p.nested()
		p.expect(")")
		return n
	}
	if isNumber(p.token) {
		number, err := strconv.ParseFloat(p.token, 64)
		if err != nil || strings.ContainsAny(p.token, "_xX") {
			p.expected("a decimal number")
		}
		p.next()
		return p.withText(&syntax{op: opNumber, number: number}, start)
	}
	name := p.name("a number, a name or \"(\"")
	if !p.accept("(") {
		return p.withText(&syntax{op: opName, name: name}, start)
	}
	n := &syntax{}
	switch name {
	case "reduce":
		p.reduce(n)
	case "select":
		p.selection(n)
	case "accumulate":
		p.accumulate(n)
	default:
		operation, known := pointwise[name]
		if !known {
			p.fail(start, fmt.Sprintf("unknown function %.40q", name))
		}
		first := p.nested()
		p.expect(",")
		n.op, n.args = operation, []*syntax{first, p.nested()}
	}
	p.expect(")")
	return p.withText(n, start)
}

func (p *parser) reduce(n *syntax) {
	n.op, n.args = opReduce, []*syntax{p.nested()}
	p.expect(",")
	by, known := reductions[p.token]
	if !known {
		p.expected("sum, avr, min or max")
	}
	n.by = by
	p.next()
	if p.accept(",") {
		p.list(func() { n.axes = append(n.axes, axis{name: p.name("a dimension")}) })
	}
}

func (p *parser) selection(n *syntax) {
	n.op, n.args = opSelect, []*syntax{p.nested()}
	p.expect(",")
	p.list(func() {
		start := p.start
		picked := axis{name: p.name("a dimension")}
		if _, twice := find(n.axes, picked.name); twice {
			p.fail(start, picked.name+" is selected twice")
		}
		p.expect("=")
		p.list(func() {
			position, err := strconv.ParseUint(p.token, 10, 31)
			if err != nil {
				p.expected("a position")
			}
			p.next()
			picked.positions = append(picked.positions, int(position))
		})
		slices.Sort(picked.positions)
		picked.positions = slices.Compact(picked.positions)
		n.axes = append(n.axes, picked)
	})
}

func (p *parser) accumulate(n *syntax) {
	n.op, n.name = opAccumulate, p.name("a counter")
	p.expect(",")
	n.resolution = p.token
	if !p.accept("NONE") && !p.accept("LOW_RES") && !p.accept("HIGH_RES") {
		p.expected("NONE, LOW_RES or HIGH_RES")
	}
}

func (p *parser) list(item func()) {
	p.expect("[")
	item()
	for p.accept(",") {
		item()
	}
	p.expect("]")
}
