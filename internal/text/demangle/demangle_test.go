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
