package cli

import (
	"fmt"
	"slices"

	"github.com/wavecount/wavecount/counters"
)

// Choose returns the GPUs that a --device flag names, or all the devices if there are no indexes.
// An index that no GPU has is bad usage.
func Choose(devices []counters.Device, indexes []int) ([]counters.Device, error) {
	if len(indexes) == 0 {
		return devices, nil
	}
	chosen := slices.DeleteFunc(slices.Clone(devices), func(d counters.Device) bool {
		return d.Kind != counters.GPU || !slices.Contains(indexes, d.Index)
	})
	for _, index := range indexes {
		if !slices.ContainsFunc(chosen, func(d counters.Device) bool { return d.Index == index }) {
			return nil, Usage(fmt.Errorf("%w: no GPU has the index %d; `wavecount doctor` shows the devices", counters.ErrNoDevice, index))
		}
	}
	return chosen, nil
}
