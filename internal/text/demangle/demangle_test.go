package demangle_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/wavecount/wavecount/internal/text/demangle"
)

func TestName(t *testing.T) {
	assert.Equal(t, "void saxpy<float>(float*, int)", demangle.Name("_Z5saxpyIfEvPT_i"))
	assert.Equal(t, "vecadd", demangle.Name("vecadd"))
	assert.Equal(t, "_Z5sax", demangle.Name("_Z5sax"), "a broken symbol is kept")
}

// The first two symbols are nvcc 13.1's, with -rdc=true.
func TestNameOfAKernelThatIsLocalToItsFile(t *testing.T) {
	const prefix = "__nv_static_24__9b3a4cf0_6_one_cu__Z1fv_"
	assert.Equal(t, "plain(int*)", demangle.Name(prefix+"_Z5plainPi"))
	assert.Equal(t, "void (anonymous namespace)::oneRank<float>(float*)", demangle.Name(prefix+"_ZN35_GLOBAL__N__9b3a4cf0_6_one_cu__Z1fv7oneRankIfEEvPT_"))
	for _, broken := range []string{prefix, prefix + "_Z5sax", "__nv_static_99__short", "__nv_static_-9__Z1fv", "__nv_static_", "__nv_static_9223372036854775807_x"} {
		assert.Equal(t, broken, demangle.Name(broken))
	}
}
