// Package metric compiles the counters of rocprofiler-sdk, AMD's profiling library ("the SDK"),
// into metrics that stay right over any number of dispatches.
//
// A basic counter is counted by a block, which is one kind of hardware unit. The chip has many
// copies of a block, and the SDK reports one number, called a record, for each copy. The records
// form an array, whose dimensions say where on the chip each copy is. A derived counter is an
// expression over other counters, in the SDK's language:
//
//	a+b  a-b  a*b  a/b  (a)  12  NAME                arithmetic, record by record
//	pmax(a, b)  pmin(a, b)  pavg(a, b)               likewise record by record
//	reduce(a, sum|avr|min|max [, [DIMENSION, ...]])  combines records along dimensions
//	select(a, [DIMENSION=[N, ...], ...])             keeps the records at some positions
//	accumulate(NAME, NONE|LOW_RES|HIGH_RES)          adds up a level over time
//
// The SDK evaluates a derived counter for each dispatch, and ratios cannot be added up afterwards.
// So this package splits an event into terms and a formula. A term is a whole number that a [Plan]
// computes from the records of one dispatch, and that package counters adds up. The formula is
// applied to those sums. For example, 100*reduce(BUSY,max)/reduce(CYCLES,max) has the two
// reductions as its terms, and the formula (100*$0)/$1.
//
// The steps are parse.go (text to syntax), resolve.go (syntax to an array-valued expr), flatten.go
// (expr to a single-valued scalar) and split.go (scalar to terms and a formula).
//
// Three faults of the SDK's evaluator are not imitated. It gives 0 for a division by zero, cuts the
// fraction off a number, and swaps the operands of "-" and "/" when only the right one has
// dimensions.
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

// Dimension is one dimension of a counter's records, such as DIMENSION_XCC, the GPU's dies.
type Dimension struct {
	Name string
	Size int
}

// Definition says what a name means on one device. The name is a constant if Constant is set, a
// derived counter if it has an Expression, and otherwise a basic counter.
type Definition struct {
	// Constant marks a fixed property of the GPU, such as simd_count, whose value is Value.
	Constant bool
	Value    float64

	Expression string

	// Block and Dimensions describe a basic counter.
	Block      string
	Dimensions []Dimension
}

// Catalogue holds the definitions of one device. It must be safe for concurrent use, and its
// answers must not change.
type Catalogue interface {
	// Lookup returns [driver.ErrUnknownEvent] for a name that the device lacks.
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
func NewCompiler(catalogue Catalogue, mode driver.Mode) *Compiler {
	return &Compiler{catalogue: catalogue, mode: mode, terms: map[driver.Counter]*scalar{}}
}

// Compile returns the event's metric, with its name, inputs and formula. The inputs are the keys of
// its terms, so an event that depends only on constants has none.
//
// A qualifier selects one position of a dimension, and "instance" is short for DIMENSION_INSTANCE.
// The records along the other dimensions are added up in each operand. Those of the GRBM block give
// their maximum instead, because every copy of that block times the same period.
//
// An unknown name gives the catalogue's error, and a bad qualifier [driver.ErrInvalidName]. A
// definition that is faulty, or cannot be computed from sums, gives [driver.ErrUnsupported].
func (c *Compiler) Compile(name driver.Name) (driver.Metric, error) {
	root, err := resolve(c.catalogue, name.Base)
	if err != nil {
		return driver.Metric{}, err
	}
	picked, canonical, err := qualify(name, root.axes)
	if err != nil {
		return driver.Metric{}, err
	}
	sampling := c.mode == driver.Sampling
	flat := flattener{sampling: sampling}
	value := flat.flatten(root, picked, false)
	if flat.err != nil {
		return driver.Metric{}, unsupported(name.Base, flat.err)
	}
	split := splitter{sampling: sampling, index: map[driver.Counter]int{}}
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
		dims = append(dims, Dimension{Name: a.name, Size: slices.Max(a.positions) + 1})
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

// qualify checks an event's qualifiers against its axes. It returns the positions that they pick,
// and the event's canonical name.
func qualify(name driver.Name, axes []axis) ([]axis, string, error) {
	var picked []axis
	for _, q := range name.Qualifiers {
		refuse := func(why, remedy string) error {
			detail := fmt.Sprintf("%q in %s %s", eventname.Qualifier(q), name.Base, why)
			return &driver.Error{Kind: driver.ErrInvalidName, Detail: detail, Remedy: remedy}
		}
		key := strings.ToUpper(q.Key) // That is how the SDK spells every dimension.
		if key == "INSTANCE" {
			key = instanceDimension
		}
		a, known := find(axes, key)
		if !known && key == instanceDimension {
			// The SDK and PAPI list a counter that has only one value as instance 0.
			a, known = axis{name: key, positions: []int{0}}, true
		}
		if !known {
			return nil, "", refuse("is not one of its dimensions", describe(axes))
		}
		if _, twice := find(picked, key); twice {
			return nil, "", refuse("sets "+key+" a second time", "keep one of the two")
		}
		position, err := strconv.ParseUint(q.Value, 10, 31)
		if err != nil || !slices.Contains(a.positions, int(position)) {
			return nil, "", refuse("is not one of its positions", describe(axes))
		}
		picked = append(picked, axis{name: key, positions: []int{int(position)}})
	}
	canonical := driver.Name{Base: name.Base}
	for _, a := range axes {
		if p, ok := find(picked, a.name); ok {
			canonical.Qualifiers = append(canonical.Qualifiers, driver.Qualifier{Key: a.name, Value: strconv.Itoa(p.positions[0])})
		}
	}
	return picked, eventname.Qualified(canonical), nil
}

// describe returns the remedy for a bad qualifier, which lists the valid ones.
func describe(axes []axis) string {
	if len(axes) == 0 {
		return "it is a single value, so leave the qualifier out"
	}
	var parts []string
	for _, a := range axes {
		positions := a.list()
		if last := len(a.positions) - 1; last > 1 && a.positions[last] == last {
			positions = "0.." + strconv.Itoa(last)
		}
		parts = append(parts, a.name+"="+positions)
	}
	return "it has " + strings.Join(parts, ", ")
}
