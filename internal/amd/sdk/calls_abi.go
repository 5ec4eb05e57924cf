//go:build linux && amd64

package sdk

import (
	"unsafe"

	"github.com/wavecount/wavecount/internal/dl"
)

func (l *library) readVersion() error {
	v := &l.version
	return l.Call("rocprofiler_get_version", uintptr(unsafe.Pointer(&v.major)), uintptr(unsafe.Pointer(&v.minor)), uintptr(unsafe.Pointer(&v.patch)))
}

// Now returns the time on the clock that [Dispatch] uses, in nanoseconds.
func (l *library) Now() (uint64, error) {
	now, err := l.Get("rocprofiler_get_timestamp")
	return uint64(now), err
}

// trace asks the SDK to call one of the assembly callbacks for some operations of one kind.
func trace(c configurer, context, function, kind uintptr, operations ...int32) error {
	return c.configure("rocprofiler_configure_callback_tracing_service", context, number(kind), array(operations), number(uintptr(len(operations))),
		callback(function), callbackData(uintptr(unsafe.Pointer(&traceGuardArgs))))
}

// Counter describes the counter that has one of the [GPU.CounterIDs].
func (g *GPU) Counter(id uint64) (Counter, error) {
	var info counterInfo
	if err := g.tool.Call("rocprofiler_query_counter_info", uintptr(id), counterInfoVersion0, uintptr(unsafe.Pointer(&info))); err != nil {
		return Counter{}, err
	}
	return Counter{
		ID:          id,
		Name:        dl.GoString(info.Name),
		Description: dl.GoString(info.Description),
		Block:       dl.GoString(info.Block),
		Expression:  dl.GoString(info.Expression),
		Constant:    info.Flags&counterIsConstant != 0,
	}, nil
}

// NewConfig makes a config of one or more counters, without touching the hardware. It returns
// driver.ErrConflict if the GPU cannot count them together.
func (g *GPU) NewConfig(counters []uint64) (config Config, err error) {
	err = g.tool.Call(g.tool.createConfig, uintptr(g.id), uintptr(unsafe.Pointer(&counters[0])),
		uintptr(len(counters)), uintptr(unsafe.Pointer(&config)))
	return config, err
}

// RecordCounter returns the [Counter.Key] of the counter that the record with this ID belongs to.
func (l *library) RecordCounter(record uint64) (uint16, error) {
	id, err := l.GetLast("rocprofiler_query_record_counter_id", uintptr(record))
	return Counter{ID: uint64(id)}.Key(), err
}
