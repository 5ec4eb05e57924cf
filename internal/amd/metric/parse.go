package metric

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/wavecount/wavecount/internal/limits"
)

// maxExpressionBytes is some 250 times the longest expression that AMD ships.
const maxExpressionBytes = 64 << 10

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
)

// syntax is a parsed expression.
type syntax struct {
	op   op
	text string // as written
	args []*syntax

	number     float64 // opNumber
	name       string  // opName, opAccumulate
	resolution string  // opAccumulate
	by         op      // opReduce
	axes       []axis  // opReduce, without positions, and opSelect
}

// parser reads by recursive descent. After the first error every token is
// empty, so the rules unwind without checking for it.
type parser struct {
	src        string
	token      string // empty at the end
	start, end int    // of token
	taken      int    // end of the token before
	depth      int
	err        error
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
	if p.err != nil {
		return nil, p.err
	}
	return tree, nil
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

func isWord(c byte) bool {
	return c == '_' || 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || isDigit(c)
}

func (p *parser) span(i int, in func(byte) bool) int {
	for i < len(p.src) && in(p.src[i]) {
		i++
	}
	return i
}

func (p *parser) next() {
	if p.err != nil {
		return
	}
	p.taken = p.end
	i := p.end
	for {
		i = p.span(i, func(c byte) bool { return strings.IndexByte(" \t\r\n", c) >= 0 })
		if !strings.HasPrefix(p.src[i:], "//") {
			break
		}
		i = p.span(i, func(c byte) bool { return c != '\n' })
	}
	p.start = i
	switch {
	case i == len(p.src):
	case isDigit(p.src[i]) || p.src[i] == '.':
		i = p.span(i, func(c byte) bool { return isWord(c) || c == '.' })
		if i < len(p.src) && strings.IndexByte("eE", p.src[i-1]) >= 0 && strings.IndexByte("+-", p.src[i]) >= 0 {
			i = p.span(i+1, isDigit)
		}
	case isWord(p.src[i]):
		i = p.span(i, isWord)
	default:
		i++
	}
	p.end, p.token = i, p.src[p.start:i]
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
	if name == "" || !isWord(name[0]) || isDigit(name[0]) {
		p.expected(what)
	}
	p.next()
	return name
}

func (p *parser) finish(n *syntax, start int) *syntax {
	if p.err == nil {
		n.text = p.src[start:p.taken]
	}
	return n
}

func (p *parser) sum() *syntax { return p.chain("+", "-", p.product) }

func (p *parser) product() *syntax { return p.chain("*", "/", p.operand) }

func (p *parser) chain(a, b string, operand func() *syntax) *syntax {
	start := p.start
	left := operand()
	for p.token == a || p.token == b {
		n := &syntax{op: infix[p.token]}
		p.next()
		n.args = []*syntax{left, operand()}
		left = p.finish(n, start)
	}
	return left
}

// nested reads an expression inside brackets.
func (p *parser) nested() *syntax {
	if p.depth++; p.depth > limits.Nesting {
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
	if p.token != "" && (isDigit(p.token[0]) || p.token[0] == '.') {
		number, err := strconv.ParseFloat(p.token, 64)
		if err != nil || strings.ContainsAny(p.token, "_xX") {
			p.expected("a decimal number")
		}
		p.next()
		return p.finish(&syntax{op: opNumber, number: number}, start)
	}
	name := p.name("a number, a name or \"(\"")
	if !p.accept("(") {
		return p.finish(&syntax{op: opName, name: name}, start)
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
		var known bool
		if n.op, known = pointwise[name]; !known {
			p.fail(start, fmt.Sprintf("unknown function %.40q", name))
		}
		first := p.nested()
		p.expect(",")
		n.args = []*syntax{first, p.nested()}
	}
	p.expect(")")
	return p.finish(n, start)
}

func (p *parser) reduce(n *syntax) {
	n.op, n.args = opReduce, []*syntax{p.nested()}
	p.expect(",")
	var known bool
	if n.by, known = reductions[p.token]; !known {
		p.expected("sum, avr, min or max")
	}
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
			picked.at = append(picked.at, int(position))
		})
		slices.Sort(picked.at)
		picked.at = slices.Compact(picked.at)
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
	for item(); p.accept(","); {
		item()
	}
	p.expect("]")
}
