package eventname

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/wavecount/wavecount/counters/driver"
)

var spellings = map[string]string{
	"SQ_WAVES":                 "SQ_WAVES:device=0",
	"rocp_sdk:::SQ_WAVES":      "rocm:::SQ_WAVES:device=0",
	"ROCM:::X:device=3:a=1":    "rocm:::X:a=1:device=3",
	"cuda:::dram__b:stat=sum":  "cuda:::dram__b:stat=sum:device=0",
	"sm__w.avg.pct_of_peak":    "sm__w.avg.pct_of_peak:device=0",
	"perf:::task-clock":        "perf:::task-clock",
	"perf::TASK-CLOCK":         "perf:::TASK-CLOCK",
	"perf_event:::perf::FAULT": "perf:::FAULT",
	"PAPI_TOT_CYC":             "perf:::PAPI_TOT_CYC",
	"PAPI_CUDA_FP32_FMA":       "PAPI_CUDA_FP32_FMA:device=0",
}

func TestParse(t *testing.T) {
	for text, want := range spellings {
		name, err := Parse(text)
		require.NoError(t, err)
		assert.Equal(t, want, name.String())
	}
	padded, err := Parse(" gpu:::waves\r\n")
	require.NoError(t, err)
	assert.Equal(t, "gpu:::waves:device=0", padded.String())
	for text, want := range map[string]bool{"instructions": true, "cuda:::busy": true, "perf:::instructions": false, "Waves": false} {
		name, err := Parse(text)
		require.NoError(t, err)
		assert.Equal(t, want, name.Portable, text)
	}
}

func TestARefusalNamesTheBadToken(t *testing.T) {
	for text, want := range map[string]string{
		"":                        "empty event",
		":::X":                    "empty component",
		"rocm:::":                 "empty event",
		"rocm::X":                 `two colons after "rocm"`,
		"rocm::::X":               "empty event",
		"a:::b:::c":               `"" where key=value`,
		"X:device":                `"device" where key=value`,
		"X:device=":               "empty value of device",
		"X:device=-1":             `"device=-1"`,
		"X:device=one":            `"device=one"`,
		"X:device=99999999999":    `"device=99999999999"`,
		"X:device=0:DEVICE=0":     `"DEVICE" twice`,
		"X:a=1=2":                 `'=' in the value of a`,
		"A,B":                     `',' in the event`,
		"A B":                     `' ' in the event`,
		"X\x1b[2J":                `'\x1b'`,
		"waves:instance=0":        `"instance"`,
		strings.Repeat("x", 1025): "1025 bytes",
	} {
		_, err := Parse(text)
		require.ErrorIs(t, err, driver.ErrInvalidName, text)
		assert.ErrorContains(t, err, want)
	}
}

func TestEveryWellFormedNameIsReadOneWay(t *testing.T) {
	token := rapid.StringMatching(`[A-Z][A-Za-z0-9_.-]{0,8}`)
	rapid.Check(t, func(t *rapid.T) {
		want := Name{
			Component: rapid.SampledFrom([]string{"rocm", "cuda", "emu", "perf"}).Draw(t, "component"),
			Device:    rapid.IntRange(0, 64).Draw(t, "device"),
			Name:      driver.Name{Base: token.Draw(t, "base")},
		}
		keys := token.Filter(func(key string) bool { return !strings.EqualFold(key, "device") })
		for _, key := range rapid.SliceOfNDistinct(keys, 0, 4, strings.ToLower).Draw(t, "keys") {
			want.Qualifiers = append(want.Qualifiers, driver.Qualifier{Key: key, Value: token.Draw(t, "value")})
		}
		got, err := Parse(want.String())
		require.NoError(t, err)
		require.Equal(t, want, got)
	})
}

func FuzzParse(f *testing.F) {
	for text := range spellings {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		name, err := Parse(text)
		if err != nil {
			require.ErrorIs(t, err, driver.ErrInvalidName)
			return
		}
		if len(text) > 1000 {
			return // the canonical form may be past the limit
		}
		again, err := Parse(name.String())
		require.NoError(t, err)
		require.Equal(t, name, again)
	})
}

func TestSuggest(t *testing.T) {
	catalogue := slices.Values([]string{"SQ_WAVES", "SQ_WAVES_sum", "GPUBusy", "TCC_HIT", "sm__warps_launched", "sm__ctas_launched.sum"})
	for name, want := range map[string][]string{
		"SQ_WAEVS":              {"SQ_WAVES"},
		"sq_waves":              {"SQ_WAVES", "SQ_WAVES_sum"},
		"sm__warp_launched.avg": {"sm__warps_launched.avg", "sm__ctas_launched.avg"},
		"ctas":                  {"sm__ctas_launched.sum"},
		"FETCH_SIZE":            {},
	} {
		assert.Equal(t, want, Suggest(name, catalogue), name)
	}
}

func TestCounterLeavesOutTheComponentAndTheDevice(t *testing.T) {
	for text, want := range map[string]string{
		"rocm:::TCC_HIT:device=1:instance=3": "TCC_HIT:instance=3",
		"perf::TASK-CLOCK":                   "TASK-CLOCK",
		"waves":                              "waves",
		"cuda:::not a name\x1b":              `cuda:::not a name\x1b`,
	} {
		assert.Equal(t, want, Counter(text))
	}
}

func TestSplitUndoesFormat(t *testing.T) {
	for name, want := range map[string][]string{
		Format("rocm", "X:a=1", 2): {"rocm:::", "X:a=1", ":device=2"},
		Format("perf", "X", 0):     {"perf:::", "X", ""},
		Format("", "X", 0):         {"", "X", ":device=0"},
	} {
		component, counter, device := Split(name)
		assert.Equal(t, want, []string{component, counter, device})
	}
}

func TestOtherSpellingsOfAName(t *testing.T) {
	for text, want := range map[string]string{
		"rocm:::TCC_HIT[3]:device=1": "rocm:::TCC_HIT:instance=3:device=1",
		"PERF::task-clock":           "perf:::task-clock",
		"papi_tot_cyc":               "perf:::papi_tot_cyc",
	} {
		name, err := Parse(text)
		require.NoError(t, err)
		assert.Equal(t, want, name.String())
	}
	_, err := Parse("TCC_HIT[3]:instance=4")
	assert.ErrorContains(t, err, "twice")
}

func TestMatchPrefersTheExactName(t *testing.T) {
	names := slices.Values([]string{"LdsBankConflict", "LDSBankConflict", "GPUBusy"})
	assert.Equal(t, []string{"GPUBusy"}, Match("gpubusy", names))
	assert.Equal(t, []string{"LDSBankConflict"}, Match("LDSBankConflict", names))
	assert.Equal(t, []string{"LDSBankConflict", "LdsBankConflict"}, Match("ldsbankconflict", names))
}
