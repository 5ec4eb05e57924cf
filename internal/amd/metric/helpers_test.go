package metric

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/counters/driver"
)

const (
	xcc = "DIMENSION_XCC"
	se  = "DIMENSION_SHADER_ENGINE"
)

var modes = []driver.Mode{driver.Intercept, driver.Sampling}

type table map[string]Definition

func (t table) Lookup(name string) (Definition, error) {
	def, ok := t[name]
	if !ok {
		return def, fmt.Errorf("%w: %s", driver.ErrUnknownEvent, name)
	}
	return def, nil
}

// small returns the catalogue of a small GPU, plus derived counters given as "NAME=expression".
func small(derived ...string) table {
	sq := Definition{Block: "SQ", Dimensions: []Dimension{{xcc, 2}, {se, 3}, {instanceDimension, 1}}}
	grbm := Definition{Block: "GRBM", Dimensions: []Dimension{{xcc, 2}}}
	t := table{
		"A": sq, "B": sq, "LEVEL": sq, "BUSY": grbm, "CYCLES": grbm,
		"HIT":        {Block: "TCC", Dimensions: []Dimension{{xcc, 2}, {instanceDimension, 2}}},
		"simd_count": {Constant: true, Value: 12},
	}
	for _, d := range derived {
		name, expression, _ := strings.Cut(d, "=")
		t[name] = Definition{Expression: expression}
	}
	return t
}

// dispatch holds the records of basic counters, with the last dimension changing fastest. Those of
// an accumulated counter are under its name and resolution, as in "LEVEL HIGH_RES".
type dispatch map[string][]float64

func eventName(event string) driver.Name {
	parts := strings.Split(event, ":")
	name := driver.Name{Base: parts[0]}
	for _, q := range parts[1:] {
		key, value, _ := strings.Cut(q, "=")
		name.Qualifiers = append(name.Qualifiers, driver.Qualifier{Key: key, Value: value})
	}
	return name
}

// measure does what the driver and package counters do: it compiles the event, adds up its terms
// over the dispatches, and applies its formula.
func measure(t require.TestingT, cat table, mode driver.Mode, event string, dispatches ...dispatch) (float64, driver.Metric) {
	c := NewCompiler(cat, mode)
	metric, err := c.Compile(eventName(event))
	require.NoError(t, err, event)
	plan, err := c.Plan(metric.Inputs)
	require.NoError(t, err, event)
	reduce := func(d dispatch) []uint64 {
		records := make([]float64, plan.Records)
		for _, src := range plan.Sources {
			values := oracle{cat, d, 0}.name(src.Name).values
			require.Len(t, values, src.Records, src.Name)
			copy(records[src.Offset:], values)
		}
		values := make([]uint64, len(metric.Inputs))
		require.NoError(t, plan.Reduce(records, values), event)
		return values
	}

	sums := make([]uint64, len(metric.Inputs))
	if mode == driver.Intercept {
		for _, d := range dispatches {
			for i, v := range reduce(d) {
				sums[i] += v
			}
		}
	} else if len(dispatches) > 0 {
		// The running totals begin at different values, none of which is zero.
		before := dispatch{}
		for name, records := range dispatches[0] {
			for i := range records {
				before[name] = append(before[name], float64(1000*(1+i%3)))
			}
		}
		baseline := reduce(before)
		for i, v := range reduce(total(append([]dispatch{before}, dispatches...))) {
			sums[i] = v - baseline[i]
		}
	}
	if metric.Formula == nil {
		return float64(sums[0]), metric
	}
	return metric.Formula(sums), metric
}

func total(dispatches []dispatch) dispatch {
	sum := dispatch{}
	for _, d := range dispatches {
		for name, records := range d {
			if sum[name] == nil {
				sum[name] = make([]float64, len(records))
			}
			for i, v := range records {
				sum[name][i] += v
			}
		}
	}
	return sum
}

func requireClose(t require.TestingT, want, got float64, about ...any) {
	if math.IsNaN(want) {
		require.True(t, math.IsNaN(got), about...)
		return
	}
	require.InDelta(t, want, got, 1e-9*max(1, math.Abs(want)), about...)
}

// oracle gives the expected values. It evaluates one dispatch record by record, as the SDK does,
// and shares only the parser with the compiler.
type oracle struct {
	cat       table
	records   dispatch
	undefined float64 // the result of a division by zero
}

type recordSet struct {
	places []map[string]int
	values []float64
}

func (r *recordSet) add(place map[string]int, value float64) {
	r.places, r.values = append(r.places, place), append(r.values, value)
}

func (o oracle) name(name string) recordSet {
	def := o.cat[name]
	switch {
	case def.Constant:
		return recordSet{[]map[string]int{{}}, []float64{def.Value}}
	case def.Expression == "":
		return o.basic(def, name)
	}
	tree, err := parse(def.Expression)
	if err != nil {
		panic(err)
	}
	return o.eval(tree)
}

func (o oracle) basic(def Definition, key string) (out recordSet) {
	for i, value := range o.records[key] {
		place := map[string]int{}
		for _, d := range slices.Backward(def.Dimensions) {
			place[d.Name], i = i%d.Size, i/d.Size
		}
		out.add(place, value)
	}
	return out
}

func (o oracle) eval(n *syntax) (out recordSet) {
	switch n.op {
	case opNumber:
		out.add(map[string]int{}, n.number)
	case opName:
		return o.name(n.name)
	case opAccumulate:
		return o.basic(o.cat[n.name], strings.TrimSuffix(n.name+" "+n.resolution, " NONE"))
	case opSelect:
		in := o.eval(n.args[0])
		for i, place := range in.places {
			if !slices.ContainsFunc(n.axes, func(a axis) bool { return !slices.Contains(a.positions, place[a.name]) }) {
				place = maps.Clone(place)
				for _, a := range n.axes {
					if len(a.positions) == 1 {
						delete(place, a.name)
					}
				}
				out.add(place, in.values[i])
			}
		}
	case opReduce:
		return o.reduce(n)
	default:
		left, right := o.eval(n.args[0]), o.eval(n.args[1])
		places := left.places
		if len(right.places) > len(places) {
			places = right.places
		}
		for i, place := range places {
			out.add(place, o.binary(n.op, left.values[i%len(left.values)], right.values[i%len(right.values)]))
		}
	}
	return out
}

func (o oracle) binary(operator op, a, b float64) float64 {
	if operator == opDiv && b == 0 {
		return o.undefined
	}
	return map[op]float64{
		opAdd: a + b, opSub: a - b, opMul: a * b, opDiv: a / b,
		opMax: max(a, b), opMin: min(a, b), opMean: (a + b) / 2,
	}[operator]
}

func (o oracle) reduce(n *syntax) (out recordSet) {
	in := o.eval(n.args[0])
	var groups [][]float64
	for i, place := range in.places {
		place = maps.Clone(place)
		maps.DeleteFunc(place, func(name string, _ int) bool {
			_, named := find(n.axes, name)
			return named || len(n.axes) == 0
		})
		g := slices.IndexFunc(out.places, func(p map[string]int) bool { return maps.Equal(p, place) })
		if g < 0 {
			g, groups, out.places = len(groups), append(groups, nil), append(out.places, place)
		}
		groups[g] = append(groups[g], in.values[i])
	}
	for _, g := range groups {
		out.values = append(out.values, map[op]float64{
			opAdd: sumOf(g), opMean: sumOf(g) / float64(len(g)), opMax: slices.Max(g), opMin: slices.Min(g),
		}[n.by])
	}
	return out
}

func sumOf(values []float64) (sum float64) {
	for _, v := range values {
		sum += v
	}
	return sum
}
