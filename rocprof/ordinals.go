//go:build linux && amd64

package rocprof

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/amd/sdk"
)

// place is what stands behind one of HIP's ordinals: a GPU, or the reason that
// none could be chosen.
type place struct {
	gpu     *sdk.GPU
	address string
	err     error
}

func pciAddress(g *sdk.GPU) string {
	return fmt.Sprintf("%04x:%02x:%02x.%x", g.Domain, g.Location>>8&255, g.Location>>3&31, g.Location&7)
}

// placesByMasks works HIP's ordinals out from the environment, as HIP does.
// ROCR_VISIBLE_DEVICES filters and orders first, and HIP's own mask indexes the
// result. GPU_DEVICE_ORDINAL is documented as a mask too, but only OpenCL reads it.
func placesByMasks(gpus []*sdk.GPU) []place {
	if mask, set := os.LookupEnv("ROCR_VISIBLE_DEVICES"); set {
		gpus = applyROCrMask(gpus, mask)
	}
	if mask := cmp.Or(os.Getenv("HIP_VISIBLE_DEVICES"), os.Getenv("CUDA_VISIBLE_DEVICES")); mask != "" {
		gpus = applyHIPMask(gpus, mask)
	}
	places := make([]place, len(gpus))
	for i, g := range gpus {
		places[i] = place{gpu: g, address: pciAddress(g)}
	}
	return places
}

// applyHIPMask keeps the GPUs that a list names by index or by the start of a
// UUID. The list ends at an entry that names none, and repeats are passed over.
func applyHIPMask(gpus []*sdk.GPU, mask string) []*sdk.GPU {
	var kept []*sdk.GPU
	for entry := range strings.SplitSeq(mask, ",") {
		i := slices.IndexFunc(gpus, func(g *sdk.GPU) bool {
			return entry == strconv.Itoa(slices.Index(gpus, g)) || strings.HasPrefix(entry, "GPU-") && strings.HasPrefix(uuid(g), entry)
		})
		if i < 0 {
			break
		}
		if !slices.Contains(kept, gpus[i]) {
			kept = append(kept, gpus[i])
		}
	}
	return kept
}

// applyROCrMask is laxer about spelling, but the list also ends at a repeat and at
// an entry that names several GPUs.
func applyROCrMask(gpus []*sdk.GPU, mask string) []*sdk.GPU {
	var kept []*sdk.GPU
	for entry := range strings.SplitSeq(mask, ",") {
		entry = strings.ToLower(strings.TrimSpace(entry))
		index, err := strconv.ParseInt(entry, 0, 32)
		var named []*sdk.GPU
		for i, g := range gpus {
			if err == nil && int(index) == i || strings.HasPrefix(entry, "gpu-") && strings.HasPrefix(strings.ToLower(uuid(g)), entry) {
				named = append(named, g)
			}
		}
		if len(named) != 1 || slices.Contains(kept, named[0]) {
			break
		}
		kept = append(kept, named[0])
	}
	return kept
}

// placesByAddress ties HIP's ordinals to GPUs by the addresses that HIP reports.
//
// The function number tells the partitions of one GPU apart. Where the kernel gives
// them all the same, the masks decide, provided that what they predict agrees with
// HIP on every device.
func placesByAddress(gpus []*sdk.GPU, addresses []string, predicted []place) []place {
	if slices.EqualFunc(predicted, addresses, func(p place, address string) bool { return p.address == address }) {
		return predicted
	}
	places := make([]place, len(addresses))
	for i, address := range addresses {
		matches := slices.DeleteFunc(slices.Clone(gpus), func(g *sdk.GPU) bool { return pciAddress(g) != address })
		if len(matches) == 1 {
			places[i] = place{gpu: matches[0], address: pciAddress(matches[0])}
			continue
		}
		places[i] = place{address: address, err: &driver.Error{
			Kind:   driver.ErrUnsupported,
			Detail: fmt.Sprintf("rocprofiler-sdk has %d GPUs at %s, where HIP's device %d is", len(matches), address, i),
			Remedy: "choose devices by index, with ROCR_VISIBLE_DEVICES alone",
		}}
	}
	return places
}
