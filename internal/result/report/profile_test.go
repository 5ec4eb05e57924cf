package report

import (
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/internal/core/number"
	"github.com/wavecount/wavecount/internal/core/tracing"
	"github.com/wavecount/wavecount/internal/result"
)

var testRoles = []tracing.Role{tracing.BytesRead, tracing.BytesWritten, tracing.DRAM, tracing.Cache, tracing.Tensor, tracing.FP32, tracing.FP64, tracing.Issue}

type figures = map[tracing.Role]float64

// profiled returns a kernel that ran for a second. Each of its values has an error of 1.
func profiled(name string, p result.KernelProfile, values figures) result.Kernel {
	k := result.Kernel{Name: name, Launches: 1_000_000, Time: time.Second, Values: make(result.Numbers, len(testRoles)), Profile: &p}
	for i, role := range testRoles {
		if values != nil {
			k.Values[i], p.Errors = number.Real(values[role]).EstimatedIf(true), append(p.Errors, number.Count(1))
		}
	}
	return k
}

func profileOf(kernels ...result.Kernel) result.Summary {
	s := result.Summary{Header: result.Header{Version: 1}, Mode: result.ProfileMode, Kernels: kernels}
	s.Profile = &result.Profile{GPUs: []result.GPUProfile{{Busy: time.Second, Sampled: time.Millisecond}}}
	for i, role := range testRoles {
		s.Events = append(s.Events, result.Event{Name: string(role), Counter: string(role), Additive: i < 2, Role: role})
	}
	return s
}

func TestVerdicts(t *testing.T) {
	small := result.KernelProfile{Small: time.Second}
	for _, c := range []struct {
		want    string
		profile result.KernelProfile
		values  figures
	}{
		{"memory", result.KernelProfile{}, figures{tracing.DRAM: 89, tracing.Issue: 63, tracing.Cache: 95}},
		{"memory", result.KernelProfile{Transfer: true}, figures{tracing.DRAM: 90}},
		{"tensor", result.KernelProfile{}, figures{tracing.DRAM: 55, tracing.Tensor: 61}},
		{"tensor", small, figures{tracing.Tensor: 50}},
		{"FP32", result.KernelProfile{}, figures{tracing.FP32: 92, tracing.Issue: 99}},
		{"FP64", result.KernelProfile{}, figures{tracing.FP64: 100, tracing.Issue: 52}},
		{"issue", result.KernelProfile{}, figures{tracing.DRAM: 41, tracing.FP32: 20, tracing.Issue: 62}},
		{"cache", result.KernelProfile{}, figures{tracing.DRAM: 5, tracing.Cache: 70}},
		{"latency", result.KernelProfile{}, figures{tracing.DRAM: 49, tracing.Tensor: 2}},
		{"too small", small, figures{}},
		{"too small", small, nil},
		{"transfer", result.KernelProfile{Transfer: true}, nil},
		{"overlapped", result.KernelProfile{Overlapped: time.Second}, nil},
		{"shared GPU", result.KernelProfile{Shared: time.Millisecond}, nil},
		{"few samples", result.KernelProfile{}, nil},
	} {
		r := New(&result.Folder{Summaries: []result.Summary{profileOf(profiled("k", c.profile, c.values))}})
		assert.Equal(t, c.want, r.Kernels[0].Profile.Verdict, "%+v", c)
	}
}

func TestNoPipeIsTheBusiestIfNoneWorked(t *testing.T) {
	memset := profiled("[memset]", result.KernelProfile{Transfer: true}, figures{tracing.DRAM: 20})
	p := New(&result.Folder{Summaries: []result.Summary{profileOf(memset)}}).Kernels[0].Profile
	assert.Empty(t, p.BusiestPipe)
	assert.True(t, p.Pipe.Counted())
}

func TestAProcessWithoutCountersDoesNotLowerTheBandwidth(t *testing.T) {
	with := profileOf(profiled("k", result.KernelProfile{}, figures{tracing.BytesRead: 2e12, tracing.BytesWritten: 1e12, tracing.DRAM: 90}))
	k := New(&result.Folder{Summaries: []result.Summary{with, with, profileOf(profiled("k", result.KernelProfile{}, nil))}}).Kernels[0]
	assert.InDelta(t, 3e12, k.Profile.Bandwidth.Size(), 0)
	assert.InDelta(t, 1, k.Profile.DRAM.Error.Float64(), 0)
	assert.InDelta(t, 2, k.Values["bytes_read"].Error.Float64(), 0)
	assert.True(t, k.Values["bytes_read"].Partial)
}

func elementwise(functor string) string {
	return "void at::native::vectorized_elementwise_kernel<4, at::native::" + functor + ", std::array<char*, 3ul> >(int, at::native::" + functor + ")"
}

func TestTheTableFitsAndItsNamesDiffer(t *testing.T) {
	const cudnn = "cudnn_generated_fort_native_sdpa_sm90_flash_%_wgmma_f16_knob_26_64x64x64_1x4x1_cga1x1x1_kernel0_0"
	var kernels []result.Kernel
	for _, name := range []string{
		elementwise("CUDAFunctor_add<float>"), elementwise("CUDAFunctor_add<c10::BFloat16>"),
		elementwise("BinaryFunctor<float, float, at::native::binary_internal::DivFunctor<float> >"),
		strings.Replace(cudnn, "%", "fprop", 1), strings.Replace(cudnn, "%", "bprop", 1),
		"a::twin(float*)", "b::twin(float*)", "overload(int)", "overload(double)", "[memset]", "<", "odd<", "x::<y>", strings.Repeat("ü", 500),
	} {
		kernels = append(kernels, profiled(name, result.KernelProfile{}, figures{tracing.BytesRead: 3e12, tracing.FP64: 100}))
	}
	kernels = append(kernels, profiled("rare", result.KernelProfile{}, nil))
	text, err := New(&result.Folder{Summaries: []result.Summary{profileOf(kernels...)}}).Text(Options{})
	require.NoError(t, err)
	for line := range strings.Lines(text) {
		assert.LessOrEqual(t, utf8.RuneCountInString(line), profileWidth+1, line)
	}
	for _, part := range []string{"<add,float>", "<add,BFloat16>", "<Div>", "flash_fprop", "flash_bprop", "twin #1", "twin #2", "overload<double>", "[memset]"} {
		assert.Contains(t, text, part)
	}
	assert.Regexp(t, `1,000,000 +1.00 us +3,000 +0±1 +FP64 100±1 +- +FP64 `, text)
}
