package result_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func papi6Region(name string, calls, instructions int) string {
	return fmt.Sprintf(`{"%s":{"region_count":"%d","cycles":"4000000","PAPI_TOT_INS":{"total":"%d","read_1":"1"}}}`, name, calls, instructions)
}

func papi6File(regions ...string) string {
	return `{"cpu in mhz":"2000","threads":[{"id":"4100","regions":[` + strings.Join(regions, ",") + `]}]}`
}

func TestPAPI6(t *testing.T) {
	one := papi6File(papi6Region("assemble", 2, 7000))
	for _, names := range [][2]string{{"rank_0000", "rank_0001"}, {"rank_a1B2c3", "rank_Zz9Yy8"}} {
		r := load(t, map[string]string{"papi_hl_output/" + names[0]: one, "papi_hl_output/" + names[1]: one})
		assert.Equal(t, "14,000 4 ~4,000,000 2 []", fmt.Sprint(r.Totals[0], r.Regions[0].Calls, r.Regions[0].Time, r.Processes, r.Notes))
	}

	// One region may lie within the other, so the total is 7,000 or up to 9,000.
	two := load(t, map[string]string{"rank_0000": papi6File(papi6Region("step", 5, 2000), papi6Region("main", 1, 7000))})
	assert.Equal(t, "≥7,000 map[PAPI_TOT_INS:2,000] map[]", fmt.Sprint(two.Totals[0], two.Regions[0].Inclusive, two.Regions[0].Exclusive))
	assert.Contains(t, two.Notes[0], "PAPI 6 does not record")
	assertNeverPasses(t, load(t, map[string]string{"rank_0000": one}), two)
}

// papi7File has two calls of a region, with the given values of one event.
func papi7File(event, kind, first, second string) string {
	component, _, _ := strings.Cut(event, ":::")
	call := `{"name":"step","parent_region_id":"-1","cycles":"3","real_time_nsec":"1","` + event + `":%s}`
	return fmt.Sprintf(`{"event_definitions":{"%s":{"component":"%s","type":"%s"}},"threads":{"0":{"regions":{"0":`+call+`,"1":`+call+`}}}}`,
		event, component, kind, first, second)
}

func TestEveryEventOfPAPIsIsShown(t *testing.T) {
	for _, c := range []struct{ event, kind, want string }{
		{"rocp_sdk:::SQ_WAVES:device=0:DIMENSION_SHADER_ENGINE=1", "delta", "70"},
		{"rocm:::TCC_HIT:device=0:instance=3", "delta", "70"},
		{"cuda:::dram__bytes_read:stat=sum:device=0", "delta", "70"},
		{"cuda:::event:inst_executed:device=0", "delta", "70"},
		{"nvml:::Example_GPU:device_0:total_energy_consumption", "delta", "70"},
		{"rapl:::PACKAGE_ENERGY:PACKAGE0", "delta", "70"},
		{"infiniband:::mlx5_0_1:port_xmit_data", "delta", "70"},
		{"rocm_smi:::temp_current:device=0:sensor=1", "delta", "30..40"},
		{"rocp_sdk:::VALUBusy:device=0", "delta", "30..40"},
		{"nvml:::Example_GPU:device_0:power", "instant", "30..40"},
		{"nvml:::Example_GPU:device_0:gpu_inst_power", "region-average", "30..40"},
	} {
		r := load(t, map[string]string{
			"rank_000000.json": papi7File(c.event, c.kind, `"30"`, `40`),
			"b/rank_0.json":    papi7File("rocp_sdk:::SQ_INSTS:device=0", "delta", `"1"`, `"1"`),
		})
		totals := map[string]string{}
		for _, total := range r.Totals {
			totals[total.Event] = total.String()
		}
		assert.Equal(t, c.want, totals[c.event], c.event)
	}
}

func TestPAPIsPartialFiles(t *testing.T) {
	file := func(second string) string { return papi7File("perf_event:::PAPI_TOT_INS", "delta", `"30"`, second) }
	whole := load(t, map[string]string{"rank_0.json": "\ufeff" + file(`"40"`)})
	negative := load(t, map[string]string{"rank_0.json": file(`"-40"`)})
	assert.Equal(t, "≥30 map[PAPI_TOT_INS:≥30]", fmt.Sprint(negative.Totals[0], negative.Regions[0].Inclusive))
	assertNeverPasses(t, whole, negative)

	gap := load(t, map[string]string{"rank_000000.json": file(`"1"`), "rank_000002.json": file(`"1"`)})
	assert.Equal(t, []string{"only 2 of the job's 3 ranks have results here"}, gap.Notes)
	assert.Empty(t, load(t, map[string]string{"rank_482113.json": file(`"1"`), "rank_031337.json": file(`"1"`)}).Notes, "these numbers are random")
}
