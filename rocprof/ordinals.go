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

// A hipDevice is the GPU behind one of HIP's device indexes, or the reason that it is not known.
// The SDK lists every GPU of the machine, while HIP numbers only those that the user has not
// hidden.
type hipDevice struct {
	gpu     *sdk.GPU
	address string
	err     error
}

func pciAddress(g *sdk.GPU) string {
	return fmt.Sprintf("%04x:%02x:%02x.%x", g.Domain, g.Location>>8&255, g.Location>>3&31, g.Location&7)
}

// hipDevicesByMasks predicts HIP's devices from the masks, which are the environment variables that
// select GPUs. ROCR_VISIBLE_DEVICES selects and orders first, and HIP's own mask indexes the
// result. GPU_DEVICE_ORDINAL is documented as a mask too, but only OpenCL reads it.
func hipDevicesByMasks(gpus []*sdk.GPU) []hipDevice {
	if mask, set := os.LookupEnv("ROCR_VISIBLE_DEVICES"); set {
		gpus = applyROCrMask(gpus, mask)
	}
	if mask := cmp.Or(os.Getenv("HIP_VISIBLE_DEVICES"), os.Getenv("CUDA_VISIBLE_DEVICES")); mask != "" {
		gpus = applyHIPMask(gpus, mask)
	}
	hipDevices := make([]hipDevice, len(gpus))
	for i, g := range gpus {
		hipDevices[i] = hipDevice{gpu: g, address: pciAddress(g)}
	}
	return hipDevices
}

// applyHIPMask keeps the GPUs that the mask lists, by index or by the beginning of a UUID. As in
// HIP, the list ends at the first entry that matches no GPU, and a repeated entry is skipped.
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

// applyROCrMask is like applyHIPMask for ROCR_VISIBLE_DEVICES. That mask ignores case and spaces,
// but it also ends at a repeated entry, and at one that matches several GPUs.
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

// hipDevicesByAddress finds the GPU behind each of HIP's indexes by the PCI address that HIP gives.
//
// A GPU can be split into partitions, which normally differ in the last number of the address. If
// Linux gives them all the same address, the prediction from the masks decides, provided that it
// agrees with HIP on every address.
func hipDevicesByAddress(gpus []*sdk.GPU, addresses []string, predicted []hipDevice) []hipDevice {
	if slices.EqualFunc(predicted, addresses, func(p hipDevice, address string) bool { return p.address == address }) {
		return predicted
	}
	hipDevices := make([]hipDevice, len(addresses))
	for i, address := range addresses {
		matches := slices.DeleteFunc(slices.Clone(gpus), func(g *sdk.GPU) bool { return pciAddress(g) != address })
		if len(matches) == 1 {
			hipDevices[i] = hipDevice{gpu: matches[0], address: pciAddress(matches[0])}
			continue
		}
		hipDevices[i] = hipDevice{address: address, err: &driver.Error{
			Kind:   driver.ErrUnsupported,
			Detail: fmt.Sprintf("rocprofiler-sdk has %d GPUs at %s, where HIP's device %d is", len(matches), address, i),
			Remedy: "choose devices by index, with ROCR_VISIBLE_DEVICES alone",
		}}
	}
	return hipDevices
}
