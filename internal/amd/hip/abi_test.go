package hip

import (
	"encoding/json"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/internal/dl/gpuapi"
)

// The file holds what a compiler said about HIP's headers. A test in package gpuapi checks the
// calls against it.
func TestConstantsMatchTheHeaders(t *testing.T) {
	text, err := os.ReadFile("testdata/abi.json")
	require.NoError(t, err)
	var headers struct{ Constants map[string]int }
	require.NoError(t, json.Unmarshal(text, &headers))

	ours := map[string]int{
		"hipDeviceAttributeWarpSize": attributeWarpSize, "hipDeviceAttributeWallClockRate": attributeWallClockRate,
		"hipStreamNonBlocking": gpuapi.StreamNonBlocking, "hipStreamPerThread": gpuapi.PerThreadStream,
		"hipMemcpyHostToDevice": hostToDevice, "hipMemcpyDeviceToHost": deviceToHost,
		"hipStreamCaptureModeGlobal": gpuapi.CaptureGlobal, "hipStreamCaptureModeRelaxed": gpuapi.CaptureRelaxed,
		"hipHostMallocMapped": hostMallocMapped, "hipHostMallocCoherent": hostMallocCoherent,
		"sizeof(hipDeviceProp_tR0600)": propertiesSize, "offsetof(hipDeviceProp_tR0600,gcnArchName)": archNameOffset,

		"hipErrorInvalidValue": int(InvalidValue), "hipErrorNoDevice": int(NoDevice), "hipErrorInvalidDevice": int(InvalidDevice),
		"hipErrorNotReady":                 gpuapi.NotReady,
		"hipErrorStreamCaptureUnsupported": gpuapi.CaptureUnsupported,
		"hipErrorStreamCaptureImplicit":    gpuapi.CaptureImplicit,
		"hipErrorStreamCaptureUnmatched":   int(StreamCaptureUnmatched),
		"hipErrorStreamCaptureWrongThread": int(StreamCaptureWrongThread),
	}
	for code, name := range faults {
		ours[name] = int(code)
	}
	assert.Equal(t, headers.Constants, ours)
}
