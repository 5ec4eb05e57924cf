package eventname

import (
	"strconv"
	"strings"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/text/safetext"
)

const (
	componentSuffix = ":::"
	devicePrefix    = ":device="
)

// String writes the name so that [Parse] reads it back the same.
func (n Name) String() string { return Format(n.Component, Qualified(n.Name), n.Device) }

// Format writes a full event name from its parts. The counter may include qualifiers. The names of
// the CPU component leave out device 0, as they do in PAPI.
func Format(component, counter string, device int) string {
	if component == CPU && device == 0 {
		return WithComponent(component, counter)
	}
	return WithComponent(component, counter) + devicePrefix + strconv.Itoa(device)
}

// WithComponent puts a component before a name that has none. An empty component adds nothing.
func WithComponent(component, name string) string {
	if component == "" {
		return name
	}
	return component + componentSuffix + name
}

// Qualified writes a name with its qualifiers, as in "TCC_HIT:instance=3".
func Qualified(name driver.Name) string {
	text := name.Base
	for _, q := range name.Qualifiers {
		text += ":" + Qualifier(q)
	}
	return text
}

// Qualifier writes one qualifier as "key=value".
func Qualifier(q driver.Qualifier) string { return q.Key + "=" + q.Value }

// Counter returns an event's name without its component and device, so that
// "rocm:::TCC_HIT:device=1:instance=3" gives "TCC_HIT:instance=3". Text that is not a valid name,
// which a file may hold, is returned whole, with any unprintable characters escaped.
func Counter(text string) string {
	name, err := Parse(text)
	if err != nil {
		return safetext.Clean(text)
	}
	return Qualified(name.Name)
}

// Split cuts a name that [Format] wrote into three pieces that concatenate to it, such as
// "rocm:::", "SQ_WAVES" and ":device=0". The first and the last piece may be empty.
func Split(name string) (component, counter, device string) {
	if i := strings.Index(name, componentSuffix); i >= 0 {
		component = name[:i+len(componentSuffix)]
	}
	counter, _, _ = strings.Cut(name[len(component):], devicePrefix)
	return component, counter, name[len(component)+len(counter):]
}
