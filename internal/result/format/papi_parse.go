package format

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strconv"
)

// papiInput is a region file of any version of PAPI. In PAPI 7, threads and regions are objects
// with numbers for keys, and each call of a region has an entry. In PAPI 6 they are arrays, an entry
// has the sums of all the calls of its region, and the events are not defined.
type papiInput struct {
	MHz         papiCell                `json:"cpu in mhz"`
	Definitions map[string]papiEventDef `json:"event_definitions"`
	Threads     *papiThreads            `json:"threads"`
}

type papiEventDef papiDefinition

// UnmarshalJSON also takes the bare type, which the versions between 6.0 and 7.0 wrote.
func (d *papiEventDef) UnmarshalJSON(data []byte) error {
	if data[0] == '"' {
		return json.Unmarshal(data, &d.Type)
	}
	return json.Unmarshal(data, (*papiDefinition)(d))
}

// papiThreads has the threads in the order of their numbers.
type papiThreads []papiThreadInput

type papiThreadInput struct {
	Regions papiEntries `json:"regions"`
}

func (t *papiThreads) UnmarshalJSON(data []byte) error {
	if data[0] == '[' {
		return json.Unmarshal(data, (*[]papiThreadInput)(t))
	}
	var byNumber map[int]papiThreadInput
	err := json.Unmarshal(data, &byNumber)
	for _, number := range slices.Sorted(maps.Keys(byNumber)) {
		*t = append(*t, byNumber[number])
	}
	return err
}

// papiEntry is one entry of a thread's regions. Its key is a number in PAPI 7, and the region's name
// in PAPI 6.
type papiEntry struct {
	key   string
	cells map[string]papiCell
}

// papiEntries has the entries in the order in which they began, so that a call comes after the one
// around it.
type papiEntries []papiEntry

func (e *papiEntries) UnmarshalJSON(data []byte) error {
	if data[0] == '[' {
		var list []map[string]map[string]papiCell
		err := json.Unmarshal(data, &list)
		for _, byName := range list {
			for _, name := range slices.Sorted(maps.Keys(byName)) {
				*e = append(*e, papiEntry{name, byName[name]})
			}
		}
		return err
	}
	var byNumber map[int]map[string]papiCell
	err := json.Unmarshal(data, &byNumber)
	for _, number := range slices.Sorted(maps.Keys(byNumber)) {
		*e = append(*e, papiEntry{strconv.Itoa(number), byNumber[number]})
	}
	return err
}

// papiCell is the text of a value. PAPI boxes it in an object if the region had reads.
type papiCell string

func (c *papiCell) UnmarshalJSON(data []byte) error {
	switch data[0] {
	case '"':
		return json.Unmarshal(data, (*string)(c))
	case '{':
		// The box is flat, and decoding it as such keeps deep nesting from taking quadratic time.
		var box struct {
			Value     json.Number `json:"region_value"`
			Total     json.Number `json:"total"`
			Average   json.Number `json:"avg"`
			Undefined json.Number `json:"undefined"`
		}
		err := json.Unmarshal(data, &box)
		*c = papiCell(cmp.Or(box.Value, box.Total, box.Average))
		if box.Undefined != "" {
			*c = "undefined"
		}
		return err
	default: // A script that rewrote the file may have made numbers of the strings.
		return json.Unmarshal(data, (*json.Number)(c))
	}
}
