// Package metric compiles rocprofiler-sdk's counters, basic and derived, into
// metrics that stay right over any number of dispatches.
//
// The SDK evaluates a derived counter for each dispatch, and ratios cannot be
// added up afterwards. So an event is split in two. Its terms are whole numbers
// that a Plan takes from the records of one dispatch and that the core sums.
// Its formula is the rest of the expression, applied to those sums.
//
// The language is the SDK's:
//
//	a+b  a-b  a*b  a/b  (a)  12  NAME
//	reduce(a, sum|avr|min|max [, [DIMENSION, ...]])
//	select(a, [DIMENSION=[N, ...], ...])
//	accumulate(NAME, NONE|LOW_RES|HIGH_RES)
//	pmax(a, b)  pmin(a, b)  pavg(a, b)
//
// Three faults of the SDK's evaluator are not imitated. It gives 0 for a
// division by zero, cuts the fraction off a number, and swaps the operands of
// "-" and "/" when only the right one has dimensions.
package metric

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/eventname"
)

const instanceDimension = "DIMENSION_INSTANCE"

// Dimension is one axis of a counter's records, such as DIMENSION_XCC.
type Dimension struct {
	Name string
	Size int
}

// Definition says what a name stands for on one device: a constant, a derived
// counter if it has an expression, and otherwise a basic counter.
type Definition struct {
	// Constant marks a property of the agent, whose value is Value.
	Constant bool
	Value    float64

	Expression string

	// Block and Dimensions describe a basic counter.
	Block      string
	Dimensions []Dimension
}

// Catalogue holds the names of one device. It may be asked from several
// goroutines at once, and its answers must not change.
type Catalogue interface {
	// Lookup returns driver.ErrUnknownEvent for a name that the device lacks.
	Lookup(name string) (Definition, error)
}

// Compiler compiles the events of one device. It is safe for concurrent use.
type Compiler struct {
	catalogue Catalogue
	mode      driver.Mode

	mu    sync.Mutex // covers terms
	terms map[driver.Counter]*scalar
}

// NewCompiler returns a compiler for records taken in the given mode.
//
// In sampling mode records are running totals, from which the core subtracts a
// baseline. That is sound only for sums, so a maximum there takes one term for
// each record and is found by the formula.
func NewCompiler(catalogue Catalogue, mode driver.Mode) *Compiler {
	return &Compiler{catalogue: catalogue, mode: mode, terms: map[driver.Counter]*scalar{}}
}

// Compile returns the event's Name, Inputs, Formula and Additive. An event that
// depends only on constants has no inputs.
//
// The qualifiers are the event's dimensions, with "instance" standing for
// DIMENSION_INSTANCE. Dimensions left out are reduced in each operand, by the
// maximum for the GRBM block and otherwise by the sum.
//
// The error is the catalogue's for an unknown name, ErrInvalidName for a bad
// qualifier, and ErrUnsupported for a definition that is faulty or that sums
// cannot serve.
func (c *Compiler) Compile(name driver.Name) (driver.Metric, error) {
	root, err := resolve(c.catalogue, name.Base)
	if err != nil {
		return driver.Metric{}, err
	}
	picked, canonical, err := qualify(name, root.axes)
	if err != nil {
		return driver.Metric{}, err
	}
	var flat flattener
	value := flat.flatten(root, picked, false)
	if flat.err != nil {
		return driver.Metric{}, unsupported(name.Base, flat.err)
	}
	split := splitter{perDispatch: c.mode != driver.Sampling, index: map[driver.Counter]int{}}
	formula, err := split.formula(value)
	if err != nil {
		return driver.Metric{}, unsupported(name.Base, err)
	}

	metric := driver.Metric{Name: canonical}
	formula.Define(&metric)
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, term := range split.terms {
		key := term.key()
		metric.Inputs = append(metric.Inputs, key)
		c.terms[key] = term
	}
	return metric, nil
}

// Dimensions returns the dimensions that can qualify an event.
func (c *Compiler) Dimensions(name string) ([]Dimension, error) {
	root, err := resolve(c.catalogue, name)
	if err != nil {
		return nil, err
	}
	var dims []Dimension
	for _, a := range root.axes {
		dims = append(dims, Dimension{Name: a.name, Size: a.at[len(a.at)-1] + 1})
	}
	return dims, nil
}

func unsupported(event string, cause error) error {
	return &driver.Error{
		Kind:   driver.ErrUnsupported,
		Detail: event + " cannot be computed",
		Cause:  cause,
		Remedy: "count its basic counters instead",
	}
}

// qualify checks an event's qualifiers, and returns what they pick and the
// event's canonical name.
func qualify(name driver.Name, axes []axis) ([]axis, string, error) {
	var picked []axis
	for _, q := range name.Qualifiers {
		refuse := func(why, remedy string) error {
			detail := fmt.Sprintf("%q in %s %s", eventname.Qualifier(q), name.Base, why)
			return &driver.Error{Kind: driver.ErrInvalidName, Detail: detail, Remedy: remedy}
		}
		key := q.Key
		if key == "instance" {
			key = instanceDimension
		}
		a, known := find(axes, key)
		if !known && key == instanceDimension {
			// The SDK, and so PAPI, lists a single value as instance 0.
			a, known = axis{name: key, at: []int{0}}, true
		}
		if !known {
			return nil, "", refuse("is not one of its dimensions", describe(axes))
		}
		if _, twice := find(picked, key); twice {
			return nil, "", refuse("sets "+key+" a second time", "keep one of the two")
		}
		position, err := strconv.ParseUint(q.Value, 10, 31)
		if err != nil || !slices.Contains(a.at, int(position)) {
			return nil, "", refuse("is not one of its positions", describe(axes))
		}
		picked = append(picked, axis{name: key, at: []int{int(position)}})
	}
	canonical := driver.Name{Base: name.Base}
	for _, a := range axes {
		if p, ok := find(picked, a.name); ok {
			canonical.Qualifiers = append(canonical.Qualifiers, driver.Qualifier{Key: a.name, Value: strconv.Itoa(p.at[0])})
		}
	}
	return picked, eventname.Qualified(canonical), nil
}

func describe(axes []axis) string {
	if len(axes) == 0 {
		return "it is a single value, so leave the qualifier out"
	}
	var parts []string
	for _, a := range axes {
		positions := a.positions()
		if last := len(a.at) - 1; last > 1 && a.at[last] == last {
			positions = "0.." + strconv.Itoa(last)
		}
		parts = append(parts, a.name+"="+positions)
	}
	return "it has " + strings.Join(parts, ", ")
}
