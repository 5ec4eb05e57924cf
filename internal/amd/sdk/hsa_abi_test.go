//go:build linux && amd64

package sdk

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/internal/amd/amdtest"
	"github.com/wavecount/wavecount/internal/testenv"
)

// hsaStructs pairs our structs with their names in HSA's headers and in the stand-in's.
var hsaStructs = []struct {
	ours             reflect.Type
	inHSA, inStandIn string
}{
	{reflect.TypeFor[hsaTable](), "HsaApiTable", "struct hsa_table"},
	{reflect.TypeFor[hsaCoreTable](), "CoreApiTable", "struct hsa_core_table"},
	{reflect.TypeFor[hsaAMDTable](), "AmdExtTable", "struct hsa_amd_table"},
	{reflect.TypeFor[hsaQueue](), "amd_queue_t", "struct hsa_queue"},
	{reflect.TypeFor[packet](), "hsa_kernel_dispatch_packet_t", "struct hsa_packet"},
}

// writeProbe writes a source file that compiles only if our offsets are those of a header. The
// function member gives a field's name there.
func writeProbe(t *testing.T, name, beginning string, member func(i int, field string) (string, string)) string {
	t.Helper()
	var source strings.Builder
	source.WriteString("#include <assert.h>\n#include <stddef.h>\n#define CHECK(x) static_assert(x, #x);\n" + beginning)
	for i, s := range hsaStructs {
		for field := range s.ours.Fields() {
			if tag := field.Tag.Get("c"); tag != "" {
				typeName, fieldName := member(i, tag)
				fmt.Fprintf(&source, "CHECK(offsetof(%s, %s) == %d)\n", typeName, fieldName, field.Offset)
			}
		}
	}
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, []byte(source.String()), 0o600))
	return path
}

func checkAgainstHSA(t *testing.T, root string) {
	t.Helper()
	probe := writeProbe(t, "probe.cpp", fmt.Sprintf(`
#define AMD_INTERNAL_BUILD
#include <hsa/amd_hsa_queue.h>
#include <hsa/hsa_api_trace.h>
CHECK(HSA_AMD_AGENT_INFO_DRIVER_NODE_ID == %d)
CHECK(HSA_PACKET_TYPE_INVALID == %d && HSA_PACKET_TYPE_KERNEL_DISPATCH == %d)
CHECK(sizeof(hsa_kernel_dispatch_packet_t) == %d)
CHECK(offsetof(CoreApiTable, hsa_queue_add_write_index_screlease_fn) -
      offsetof(CoreApiTable, hsa_queue_add_write_index_scacq_screl_fn) == 3 * sizeof(void *))
`, agentNodeInfo, packetInvalid, packetKernel, reflect.TypeFor[packet]().Size()), func(i int, field string) (string, string) {
		if hsaStructs[i].inHSA == "amd_queue_t" && !strings.HasSuffix(field, "_dispatch_id") {
			field = "hsa_queue." + field
		}
		return hsaStructs[i].inHSA, field
	})
	include := filepath.Join(root, "include")
	out, err := exec.CommandContext(t.Context(), testenv.Tool(t, "c++"), "-fsyntax-only", "-w", "-I"+include, probe).CombinedOutput()
	require.NoError(t, err, "%s", out)
}

func TestHSAStructsMatchTheHeaders(t *testing.T) {
	t.Run("conda-forge", func(t *testing.T) { checkAgainstHSA(t, testenv.Dir(t, "WAVECOUNT_HIP", "AMD's HIP and HSA")) })
	t.Run("installed", func(t *testing.T) {
		for _, m := range (amdtest.Machine{}).Installed(t) {
			t.Run(m.ABI.String(), func(t *testing.T) { checkAgainstHSA(t, m.Installation) })
		}
	})
	t.Run("stand-in", func(t *testing.T) {
		probe := writeProbe(t, "probe.c", "#include \"hsa_abi.h\"\n", func(i int, field string) (string, string) {
			return hsaStructs[i].inStandIn, strings.TrimSuffix(field, "_x")
		})
		testenv.CC(t, "-fsyntax-only", "-I"+filepath.Join(amdtest.Build(t, amdtest.ROCm70), "include"), probe)
	})
}
