package metric

import (
	"cmp"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/core/formula"
	"github.com/wavecount/wavecount/internal/testenv"
)

// vendorTables reads AMD's counter_defs.yaml into one table per architecture.
// The file has no dimensions or constants, so they are those of a small device.
func vendorTables(t *testing.T) map[string]table {
	data, err := os.ReadFile(testenv.Data(t, "counter_defs.yaml"))
	require.NoError(t, err)
	var file struct {
		SDK struct {
			Counters []struct {
				Name        string
				Definitions []struct {
					Architectures     []string
					Block, Expression string
				}
			}
		} `yaml:"rocprofiler-sdk"`
	}
	require.NoError(t, yaml.Unmarshal(data, &file))

	tables := map[string]table{}
	for _, counter := range file.SDK.Counters {
		for _, d := range counter.Definitions {
			def := Definition{Block: d.Block, Expression: d.Expression}
			switch d.Block {
			case "":
			case "GRBM":
				def.Dimensions = []Dimension{{xcc, 2}, {instanceDimension, 1}}
			case "SQ":
				def.Dimensions = []Dimension{{xcc, 2}, {instanceDimension, 1}, {se, 2}}
			default:
				def.Dimensions = []Dimension{{xcc, 2}, {instanceDimension, 2}}
			}
			for _, arch := range d.Architectures {
				if tables[arch] == nil {
					tables[arch] = table{}
					for name, value := range map[string]float64{
						"simd_count": 40, "simd_per_cu": 4, "array_count": 4, "simd_arrays_per_engine": 2, "wave_front_size": 64,
					} {
						tables[arch][name] = Definition{Constant: true, Value: value}
					}
				}
				tables[arch][counter.Name] = def
			}
		}
	}
	return tables
}

// ROCm 7.0's file has no faulty definition, so every one must compile.
func TestEveryVendorExpression(t *testing.T) {
	tables := vendorTables(t)
	evaluated := 0
	for _, arch := range slices.Sorted(maps.Keys(tables)) {
		cat := tables[arch]
		names := slices.Sorted(maps.Keys(cat))
		d := randomDispatch(rand.New(rand.NewPCG(4, 4)), cat, names...)
		for _, name := range names {
			if cat[name].Expression == "" {
				continue
			}
			key := [2]string{name, arch}
			_, err := NewCompiler(cat, driver.Intercept).Compile(eventName(name))
			if !assert.NoError(t, err, key) {
				continue
			}
			evaluated++
			want := sumOf(oracle{cat, d, math.NaN()}.name(name).values)
			for _, mode := range modes {
				got, metric := measure(t, cat, mode, name, d)
				stored, err := formula.Parse(metric.FormulaText, len(metric.Inputs))
				require.NoError(t, err, "a result file must be able to hold the formula of %v", key)
				require.Equal(t, cmp.Or(metric.FormulaText, "$0"), stored.String())
				requireClose(t, want, got, "%v in %v mode", key, mode)
			}
			// Running the kernel again doubles a total and leaves a ratio alone.
			twice, metric := measure(t, cat, driver.Intercept, name, d, d)
			if metric.Additive {
				want *= 2
			}
			requireClose(t, want, twice, "%v twice", key)
		}
	}
	assert.Greater(t, evaluated, 1000)
	t.Logf("%d definitions evaluated on %d architectures", evaluated, len(tables))
}

// The expected values are worked out from the totals in the comments, without the code under test.
// The device has 10 compute units with 40 vector units (SIMDs) in all.
func TestKnownValues(t *testing.T) {
	tables := vendorTables(t)
	a, b := dispatch{}, dispatch{}
	for name, records := range map[string][2][]float64{
		"GRBM_GUI_ACTIVE":          {{100, 90}, {1800, 1900}},             // maxima add up to 2000
		"GRBM_COUNT":               {{500, 500}, {2000, 1999}},            // 2500
		"TA_TA_BUSY":               {{50, 1, 2, 3}, {9, 8, 450, 7}},       // 500
		"SQ_WAVES":                 {{1, 2, 3, 4}, {10, 10, 10, 0}},       // sums add up to 40
		"SQ_INSTS_VALU":            {{100, 0, 0, 0}, {100, 100, 100, 0}},  // 400
		"SQ_INSTS_SALU":            {{5, 5, 5, 5}, {20, 20, 20, 20}},      // 100
		"SQ_ACTIVE_INST_VALU":      {{500, 0, 0, 0}, {0, 4500, 0, 0}},     // 5000
		"SQ_THREAD_CYCLES_VALU":    {{32000, 0, 0, 0}, {0, 208000, 0, 0}}, // 240000
		"SQ_INST_CYCLES_SALU":      {{100, 0, 0, 0}, {0, 0, 0, 900}},      // 1000
		"SQ_VALU_MFMA_BUSY_CYCLES": {{0, 0, 0, 0}, {8000, 0, 0, 0}},       // 8000
		"SQ_LDS_BANK_CONFLICT":     {{50, 50, 0, 0}, {0, 0, 50, 50}},      // 200
		"SQ_WAVE_CYCLES":           {{4000, 0, 0, 0}, {0, 60000, 0, 0}},   // 64000
		"TCC_HIT":                  {{1, 0, 0, 0}, {20, 20, 20, 29}},      // 90
		"TCC_MISS":                 {{9, 0, 0, 0}, {0, 21, 0, 0}},         // 30
		"TCC_BUBBLE":               {{8, 0, 0, 0}, {0, 8, 0, 0}},          // 16
		"RDREQ":                    {{25, 25, 0, 0}, {0, 0, 25, 25}},      // 100
		"RDREQ_32B":                {{10, 0, 0, 0}, {0, 0, 0, 10}},        // 20
		"WRREQ":                    {{8, 8, 8, 8}, {8, 8, 8, 8}},          // 64
		"WRREQ_64B":                {{4, 4, 4, 4}, {0, 0, 0, 0}},          // 16
	} {
		for _, prefix := range []string{"", "TCC_EA_", "TCC_EA0_"} {
			a[prefix+name], b[prefix+name] = records[0], records[1]
		}
	}
	both, older := []string{"gfx90a", "gfx942"}, []string{"gfx90a"}
	for _, tc := range []struct {
		name     string
		archs    []string
		want     float64
		additive bool
	}{
		{"GPU_UTIL", both, 80, false},
		{"GPUBusy", older, 80, false},
		{"SQ_WAVES_sum", both, 40, true},
		{"Wavefronts", older, 40, true},
		{"FETCH_SIZE", older, 5.625, true},              // (32*20 + 64*80) / 1024
		{"FETCH_SIZE", []string{"gfx942"}, 6.625, true}, // (128*16 + 32*20 + 64*64) / 1024
		{"WRITE_SIZE", both, 2.5, true},                 // (64*16 + 32*48) / 1024
		{"L2CacheHit", older, 75, false},
		{"VALUInsts", older, 10, false},
		{"SALUInsts", older, 2.5, false},
		{"VALUUtilization", both, 75, false}, // 100*240000 / (64*5000)
		{"VALUBusy", both, 25, false},        // 100*5000 / (10*2000)
		{"SALUBusy", both, 5, false},
		{"MfmaUtil", both, 10, false}, // 100*8000 / (40*2000)
		{"LDSBankConflict", both, 1, false},
		{"MemUnitBusy", older, 25, false},
		{"OccupancyPercent", both, 40, false}, // 400*64000 / (32*10*2000)
	} {
		for _, arch := range tc.archs {
			got, metric := measure(t, tables[arch], driver.Intercept, tc.name, a, b)
			requireClose(t, tc.want, got, "%s on %s", tc.name, arch)
			assert.Equal(t, tc.additive, metric.Additive, "%s on %s", tc.name, arch)
		}
	}
}
