package plugin

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestSettings(t *testing.T) {
	defaults, _ := readSettings(getenv())
	assert.Equal(t, 500*time.Microsecond, defaults.poller.Interval)
	for name, values := range map[string][]string{
		maskVariable:     {"all", "-1", "0x", "4294967296", "1.5"},
		timingVariable:   {"wall", "1"},
		intervalVariable: {"junk", "0", "-500", "9", "10000001", "500us", "99999999999999999999"},
		featuresVariable: {"span", "off,spans", ","},
		timeoutVariable:  {"600", "-1s"},
		cuptiVariable:    {"maybe"},
	} {
		for _, value := range values {
			s, problems := readSettings(getenv(name + "=" + value))
			assert.Equal(t, defaults, s, value)
			require.Len(t, problems, 1, value)
			assert.Contains(t, problems[0], fmt.Sprintf("%s=%q", name, value))
		}
	}

	s, problems := readSettings(getenv(intervalVariable+"= 10 ", maskVariable+"=0X7FFF"))
	assert.Equal(t, 10*time.Microsecond, s.poller.Interval)
	assert.Equal(t, []Type{0x47, 0xf47, 0x7f47}, []Type{s.maskFor(4), s.maskFor(5), s.maskFor(6)})
	require.Len(t, problems, 1)
	assert.Contains(t, problems[0], "0xb8")
}
