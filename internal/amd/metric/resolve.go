package metric

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/limits"
)

// maxRecords limits the records of one counter. On an MI300X a counter has up to several hundred.
const maxRecords = 1 << 16

// axis is a dimension with the positions on it that are in use, in rising order.
type axis struct {
	name      string
	positions []int
}

func (a axis) list() string {
	texts := make([]string, len(a.positions))
	for i, position := range a.positions {
		texts[i] = strconv.Itoa(position)
	}
	return strings.Join(texts, ",")
}

func find(axes []axis, name string) (axis, bool) {
	i := slices.IndexFunc(axes, func(a axis) bool { return a.name == name })
	if i < 0 {
		return axis{}, false
	}
	return axes[i], true
}

func without(axes, gone []axis) []axis {
	return slices.DeleteFunc(slices.Clone(axes), func(a axis) bool {
		_, found := find(gone, a.name)
		return found
	})
}

// varying returns the axes that have several positions. An array with none has a single value.
func varying(axes []axis) []axis {
	return slices.DeleteFunc(slices.Clone(axes), func(a axis) bool { return len(a.positions) == 1 })
}

// source is a [Source] that has no offset yet, with what the hardware must count for it.
type source struct {
	Source
	slots []slot
}

// slot is what one of a block's few counting registers is set to: a basic counter, which may be
// accumulated.
type slot struct {
	counter    string
	resolution string // the second argument of accumulate, or empty for a plain count
}

func (s slot) String() string {
	if s.resolution == "" {
		return s.counter
	}
	return "accumulate(" + s.counter + "," + s.resolution + ")"
}

// expr is an expression in which every derived counter has been replaced by its definition. Its
// value is an array, with one element for each combination of positions on its axes.
type expr struct {
	op   op
	text string
	args []*expr
	axes []axis

	number  float64  // for opNumber
	source  *source  // for opName; for opAccumulate, the counter that is accumulated
	by      op       // for opReduce: how it combines the elements
	over    []axis   // the axes that opReduce combines, or the positions that opSelect keeps
	wrapper *wrapper // set on the reduction of an accumulate; see accumulate.go

	slots   []slot // all that the hardware must count for it
	summed  bool   // its elements are added up by default; false if it uses only the GRBM block
	nesting int    // how many derived counters deep its definition goes
	// linear says that the sum of its elements can be computed from the sums of its operands. That
	// is so for A+B and 2*A, but not for A*B or A+1.
	linear bool
}

// resolver turns names into exprs.
type resolver struct {
	catalogue Catalogue
	done      map[string]*expr
	stack     []string // the derived counters that are being resolved, outermost first
}

// lookupError marks an error from the catalogue, which must not be blamed on a definition.
type lookupError struct{ error }

func resolve(catalogue Catalogue, name string) (*expr, error) {
	r := resolver{catalogue: catalogue, done: map[string]*expr{}}
	e, err := r.name(name)
	if lookup, ok := errors.AsType[lookupError](err); ok {
		return nil, lookup.error
	}
	if err != nil {
		return nil, unsupported(name, err)
	}
	return e, nil
}

var errNesting = fmt.Errorf("derived counters are nested more than %d deep", limits.Nesting)

func (r *resolver) name(name string) (*expr, error) {
	if e, ok := r.done[name]; ok {
		return e, nil
	}
	if i := slices.Index(r.stack, name); i >= 0 {
		return nil, fmt.Errorf("%s is defined by itself (%s -> %s)", name, strings.Join(r.stack[i:], " -> "), name)
	}
	def, err := r.catalogue.Lookup(name)
	if len(r.stack) > 0 && errors.Is(err, driver.ErrUnknownEvent) {
		return nil, fmt.Errorf("%s uses %s, which this device lacks", r.stack[len(r.stack)-1], name)
	}
	if err != nil {
		return nil, lookupError{err}
	}
	var e *expr
	switch {
	case def.Constant:
		e = &expr{op: opNumber, text: name, number: def.Value, linear: true}
	case def.Expression != "":
		e, err = r.derived(name, def.Expression)
	default:
		e, err = basic(name, def)
	}
	if err != nil {
		return nil, err
	}
	r.done[name] = e
	return e, nil
}

func basic(name string, def Definition) (*expr, error) {
	src := &source{Source{Name: name, Dimensions: slices.Clone(def.Dimensions), Records: 1}, []slot{{counter: name}}}
	e := &expr{op: opName, text: name, source: src, slots: src.slots, summed: def.Block != "GRBM", linear: true}
	for _, d := range def.Dimensions {
		if _, twice := find(e.axes, d.Name); twice || d.Size < 1 || d.Size > maxRecords/src.Records {
			return nil, fmt.Errorf("%s has the impossible dimensions %v", name, def.Dimensions)
		}
		src.Records *= d.Size
		a := axis{name: d.Name, positions: make([]int, d.Size)}
		for i := range a.positions {
			a.positions[i] = i
		}
		e.axes = append(e.axes, a)
	}
	return e, nil
}

func (r *resolver) derived(name, expression string) (*expr, error) {
	if len(r.stack) == limits.Nesting {
		return nil, errNesting
	}
	tree, err := parse(expression)
	if err != nil {
		return nil, fmt.Errorf("the definition of %s is faulty: %w", name, err)
	}
	r.stack = append(r.stack, name)
	body, err := r.node(tree)
	r.stack = r.stack[:len(r.stack)-1]
	if err != nil {
		return nil, err
	}
	e := *markWrapper(name, body)
	// The stack alone does not show the depth, because a name found in r.done is not entered again.
	e.nesting++
	if e.nesting > limits.Nesting {
		return nil, errNesting
	}
	return &e, nil
}

func (r *resolver) node(n *syntax) (*expr, error) {
	switch n.op {
	case opNumber:
		return &expr{op: opNumber, text: n.text, number: n.number, linear: true}, nil
	case opName:
		return r.name(n.name)
	case opAccumulate:
		counter, err := r.name(n.name)
		if err != nil {
			return nil, err
		}
		return accumulation(n, counter)
	}
	e := &expr{op: n.op, text: n.text, by: n.by}
	for _, arg := range n.args {
		a, err := r.node(arg)
		if err != nil {
			return nil, err
		}
		e.args = append(e.args, a)
		e.slots = union(e.slots, a.slots)
		e.summed = e.summed || a.summed
		e.nesting = max(e.nesting, a.nesting)
	}
	switch n.op {
	case opReduce:
		// A reduce that names no dimension combines all of them. Like the SDK, we ignore a named
		// one that the operand lacks, so that one definition serves devices with and without it.
		if len(n.axes) > 0 {
			e.axes = without(e.args[0].axes, n.axes)
		}
		e.over, e.linear = without(e.args[0].axes, e.axes), true
		return e, nil
	case opSelect:
		return e, e.shapeSelect(n.axes)
	default:
		return e, e.shapeBinary()
	}
}

func union(a, b []slot) []slot {
	a = slices.Clip(a)
	for _, s := range b {
		if !slices.Contains(a, s) {
			a = append(a, s)
		}
	}
	return a
}

// shapeSelect works out the axes of a select. An axis of which it keeps one position disappears,
// and a dimension that the operand lacks is taken to have only position 0.
func (e *expr) shapeSelect(picked []axis) error {
	arg := e.args[0]
	for _, p := range picked {
		a, ok := find(arg.axes, p.name)
		if !ok {
			a.positions = []int{0}
		}
		for _, position := range p.positions {
			if _, found := slices.BinarySearch(a.positions, position); !found {
				return fmt.Errorf("%s selects %s=%d, which this device lacks", e.text, p.name, position)
			}
		}
	}
	for _, a := range arg.axes {
		if p, ok := find(picked, a.name); !ok {
			e.axes = append(e.axes, a)
		} else if len(p.positions) > 1 {
			e.axes = append(e.axes, p)
		}
	}
	e.over, e.linear = picked, arg.linear || len(varying(e.axes)) == 0
	return nil
}

// shapeBinary works out the axes of an operation on two operands. They must have the same axes,
// unless one is a single value, which is then paired with every element of the other.
func (e *expr) shapeBinary() error {
	left, right := e.args[0], e.args[1]
	l, r := varying(left.axes), varying(right.axes)
	e.axes = left.axes
	if len(l) == 0 && (len(r) > 0 || len(left.axes) == 0) {
		e.axes = right.axes
	}
	differs := slices.ContainsFunc(l, func(a axis) bool {
		b, _ := find(r, a.name)
		return !slices.Equal(a.positions, b.positions)
	})
	if len(l) > 0 && len(r) > 0 && (differs || len(l) != len(r)) {
		return fmt.Errorf("the operands of %s have different dimensions", e.text)
	}
	switch e.op {
	case opMul:
		e.linear = len(l) == 0 && right.linear || len(r) == 0 && left.linear
	case opDiv:
		e.linear = len(r) == 0 && left.linear
	case opMax, opMin:
		e.linear = true // Summing these is safe, because flatten evaluates each element by itself.
	default:
		e.linear = len(l) == len(r) && left.linear && right.linear
	}
	return nil
}
