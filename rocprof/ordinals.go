//go:build linux && amd64

package rocprof

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/rocsdk"
)

// place is what stands behind one of HIP's ordinals: a GPU, or the reason that
// none could be chosen.
type place struct {
	gpu     *rocsdk.GPU
	address string
	err     error
}

func pciAddress(g *rocsdk.GPU) string {
	return fmt.Sprintf("%04x:%02x:%02x.%x", g.Domain, g.Location>>8, g.Location>>3&31, g.Location&7)
}

// placesByMasks works HIP's ordinals out from the environment, as HIP does.
// ROCR_VISIBLE_DEVICES filters and orders first, and HIP's own mask indexes the
// result.
func placesByMasks(gpus []*rocsdk.GPU) []place {
	if mask, set := os.LookupEnv(maskVariables[0]); set {
		gpus = applyMask(gpus, mask)
	}
	for _, name := range maskVariables[1:] {
		if mask := os.Getenv(name); mask != "" {
			gpus = applyMask(gpus, mask)
			break
		}
	}
	places := make([]place, len(gpus))
	for i, g := range gpus {
		places[i] = place{gpu: g, address: pciAddress(g)}
	}
	return places
}

// applyMask keeps the GPUs that a list names by index or by the start of a UUID.
// The list ends at an entry that names no single GPU, or one named before.
func applyMask(gpus []*rocsdk.GPU, mask string) []*rocsdk.GPU {
	var kept []*rocsdk.GPU
	for entry := range strings.SplitSeq(mask, ",") {
		entry = strings.ToLower(strings.TrimSpace(entry))
		var named []*rocsdk.GPU
		for i, g := range gpus {
			if entry == strconv.Itoa(i) || strings.HasPrefix(entry, "gpu-") && strings.HasPrefix(strings.ToLower(uuid(g)), entry) {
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
// Those may lack the function number, which is all that tells the partitions of
// one GPU apart. For partitions the masks decide, provided that what they
// predict agrees with HIP on every device.
func placesByAddress(gpus []*rocsdk.GPU, addresses []string, predicted []place) []place {
	sameCard := func(a, b string) bool {
		a, _, _ = strings.Cut(a, ".")
		b, _, _ = strings.Cut(b, ".")
		return strings.EqualFold(a, b)
	}
	if slices.EqualFunc(predicted, addresses, func(p place, address string) bool { return sameCard(p.address, address) }) {
		return predicted
	}
	places := make([]place, len(addresses))
	for i, address := range addresses {
		matches := slices.DeleteFunc(slices.Clone(gpus), func(g *rocsdk.GPU) bool { return !sameCard(pciAddress(g), address) })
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
