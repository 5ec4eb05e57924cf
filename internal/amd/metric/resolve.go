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

// maxRecords bounds the records of one counter. An MI300X has some hundreds.
const maxRecords = 1 << 16

// axis is a dimension and the positions on it that take part, in rising order.
type axis struct {
	name string
	at   []int
}

func (a axis) positions() string {
	texts := make([]string, len(a.at))
	for i, position := range a.at {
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

// wide leaves out the axes with one position, which change no value.
func wide(axes []axis) []axis {
	return slices.DeleteFunc(slices.Clone(axes), func(a axis) bool { return len(a.at) == 1 })
}

// source is a counter that the SDK is asked for.
type source struct {
	name  string
	dims  []Dimension
	size  int
	slots []slot
}

// slot is a basic counter as the hardware is set up to count it.
type slot struct {
	counter    string
	resolution string // of accumulate, or empty
}

func (s slot) String() string {
	if s.resolution == "" {
		return s.counter
	}
	return "accumulate(" + s.counter + "," + s.resolution + ")"
}

// tensor is an expression whose names are resolved. It has one value for each
// combination of positions on its axes.
type tensor struct {
	op   op
	text string
	args []*tensor
	axes []axis

	number float64 // opNumber
	source *source // opName; for opAccumulate, the counter that is accumulated
	by     op      // opReduce
	over   []axis  // what opReduce folds or opSelect picks
	holder *holder // set on the reduction of an accumulate

	slots   []slot // everything that it counts
	summed  bool   // it uses a block other than GRBM, whose copies all time the same span
	linear  bool   // summing its operands over the axes gives its own sum
	nesting int    // of derived names
}

type resolver struct {
	catalogue Catalogue
	done      map[string]*tensor
	open      []string
}

// lookupError is the catalogue's own failure, which is no fault of a definition.
type lookupError struct{ error }

func resolve(catalogue Catalogue, name string) (*tensor, error) {
	r := resolver{catalogue: catalogue, done: map[string]*tensor{}}
	t, err := r.name(name)
	if lookup, ok := errors.AsType[lookupError](err); ok {
		return nil, lookup.error
	}
	if err != nil {
		return nil, unsupported(name, err)
	}
	return t, nil
}

var errNesting = fmt.Errorf("derived counters are nested more than %d deep", limits.Nesting)

func (r *resolver) name(name string) (*tensor, error) {
	if t, ok := r.done[name]; ok {
		return t, nil
	}
	if i := slices.Index(r.open, name); i >= 0 {
		return nil, fmt.Errorf("%s is defined by itself (%s -> %s)", name, strings.Join(r.open[i:], " -> "), name)
	}
	def, err := r.catalogue.Lookup(name)
	if len(r.open) > 0 && errors.Is(err, driver.ErrUnknownEvent) {
		return nil, fmt.Errorf("%s uses %s, which this device lacks", r.open[len(r.open)-1], name)
	}
	if err != nil {
		return nil, lookupError{err}
	}
	var t *tensor
	switch {
	case def.Constant:
		t = &tensor{op: opNumber, text: name, number: def.Value, linear: true}
	case def.Expression != "":
		t, err = r.derived(name, def.Expression)
	default:
		t, err = basic(name, def)
	}
	if err != nil {
		return nil, err
	}
	r.done[name] = t
	return t, nil
}

func basic(name string, def Definition) (*tensor, error) {
	src := &source{name: name, dims: slices.Clone(def.Dimensions), size: 1, slots: []slot{{counter: name}}}
	t := &tensor{op: opName, text: name, source: src, slots: src.slots, summed: def.Block != "GRBM", linear: true}
	for _, d := range def.Dimensions {
		if _, twice := find(t.axes, d.Name); twice || d.Size < 1 || d.Size > maxRecords/src.size {
			return nil, fmt.Errorf("%s has the impossible dimensions %v", name, def.Dimensions)
		}
		src.size *= d.Size
		a := axis{name: d.Name, at: make([]int, d.Size)}
		for i := range a.at {
			a.at[i] = i
		}
		t.axes = append(t.axes, a)
	}
	return t, nil
}

func (r *resolver) derived(name, expression string) (*tensor, error) {
	if len(r.open) == limits.Nesting {
		return nil, errNesting
	}
	tree, err := parse(expression)
	if err != nil {
		return nil, fmt.Errorf("the definition of %s is faulty: %w", name, err)
	}
	r.open = append(r.open, name)
	body, err := r.tensor(tree)
	r.open = r.open[:len(r.open)-1]
	if err != nil {
		return nil, err
	}
	t := *hold(name, body)
	// A name that was resolved before can be deep without passing through open.
	if t.nesting++; t.nesting > limits.Nesting {
		return nil, errNesting
	}
	return &t, nil
}

func (r *resolver) tensor(n *syntax) (*tensor, error) {
	switch n.op {
	case opNumber:
		return &tensor{op: opNumber, text: n.text, number: n.number, linear: true}, nil
	case opName:
		return r.name(n.name)
	case opAccumulate:
		counter, err := r.name(n.name)
		if err != nil {
			return nil, err
		}
		return accumulation(n, counter)
	}
	t := &tensor{op: n.op, text: n.text, by: n.by}
	for _, arg := range n.args {
		a, err := r.tensor(arg)
		if err != nil {
			return nil, err
		}
		t.args = append(t.args, a)
		t.slots = union(t.slots, a.slots)
		t.summed = t.summed || a.summed
		t.nesting = max(t.nesting, a.nesting)
	}
	switch n.op {
	case opReduce:
		t.shapeReduce(n.axes)
		return t, nil
	case opSelect:
		return t, t.shapeSelect(n.axes)
	default:
		return t, t.shapeBinary()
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

// shapeReduce passes over a dimension that the operand lacks, as the SDK does,
// so that one definition can serve devices with and without it.
func (t *tensor) shapeReduce(named []axis) {
	all := t.args[0].axes
	if len(named) > 0 {
		t.axes = without(all, named)
	}
	t.over, t.linear = without(all, t.axes), true
}

func (t *tensor) shapeSelect(picked []axis) error {
	arg := t.args[0]
	for _, p := range picked {
		a, ok := find(arg.axes, p.name)
		if !ok {
			a.at = []int{0}
		}
		for _, position := range p.at {
			if _, found := slices.BinarySearch(a.at, position); !found {
				return fmt.Errorf("%s selects %s=%d, which this device lacks", t.text, p.name, position)
			}
		}
	}
	for _, a := range arg.axes {
		if p, ok := find(picked, a.name); !ok {
			t.axes = append(t.axes, a)
		} else if len(p.at) > 1 {
			t.axes = append(t.axes, p)
		}
	}
	t.over, t.linear = picked, arg.linear || len(wide(t.axes)) == 0
	return nil
}

func (t *tensor) shapeBinary() error {
	left, right := t.args[0], t.args[1]
	l, r := wide(left.axes), wide(right.axes)
	t.axes = left.axes
	if len(l) == 0 && (len(r) > 0 || len(left.axes) == 0) {
		t.axes = right.axes
	}
	if len(l) > 0 && len(r) > 0 {
		differs := slices.ContainsFunc(l, func(a axis) bool {
			b, _ := find(r, a.name)
			return !slices.Equal(a.at, b.at)
		})
		if differs || len(l) != len(r) {
			return fmt.Errorf("the operands of %s have different dimensions", t.text)
		}
	}
	switch t.op {
	case opMul:
		t.linear = len(l) == 0 && right.linear || len(r) == 0 && left.linear
	case opDiv:
		t.linear = len(r) == 0 && left.linear
	case opMax, opMin:
		t.linear = true // flatten takes these position by position
	default:
		t.linear = len(l) == len(r) && left.linear && right.linear
	}
	return nil
}
