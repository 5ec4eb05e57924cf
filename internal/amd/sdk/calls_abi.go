//go:build linux && amd64

package sdk

import (
	"unsafe"

	"github.com/ebitengine/purego"

	"github.com/wavecount/wavecount/internal/dl"
)

// raw calls a function of the SDK, named without its prefix. The directive keeps
// in place any Go memory whose address is converted in the caller's arguments.
//
//go:uintptrescapes
func (l *library) raw(name string, args ...uintptr) uintptr {
	result, _, _ := purego.SyscallN(l.fn[name], args...)
	return result
}

//go:uintptrescapes
func (l *library) call(name string, args ...uintptr) error {
	return l.check(name, status(l.raw(name, args...)))
}

func (l *library) statusName(code status) string {
	name := l.raw("get_status_name", uintptr(code))
	return dl.GoString(*(**byte)(unsafe.Pointer(&name)))
}

func (l *library) readVersion() (v version, err error) {
	err = l.call("get_version", uintptr(unsafe.Pointer(&v.major)), uintptr(unsafe.Pointer(&v.minor)), uintptr(unsafe.Pointer(&v.patch)))
	return v, err
}

// Now reads the clock of a Dispatch's times, in nanoseconds.
func (l *library) Now() (now uint64, err error) {
	err = l.call("get_timestamp", uintptr(unsafe.Pointer(&now)))
	return now, err
}

func (l *library) createContext() (id uintptr, err error) {
	err = l.call("create_context", uintptr(unsafe.Pointer(&id)))
	return id, err
}

func (l *library) createBuffer(context, size, arg uintptr) (id uintptr, err error) {
	err = l.call("create_buffer", context, size, size, bufferLossless, callbacks().buffer, arg, uintptr(unsafe.Pointer(&id)))
	return id, err
}

func (l *library) trace(context, kind uintptr, operations ...int32) error {
	return l.call("configure_callback_tracing_service", context, kind,
		uintptr(unsafe.Pointer(&operations[0])), uintptr(len(operations)), forkGuardEntry, uintptr(unsafe.Pointer(&tracer)))
}

func (l *library) counterInfo(id uint64) (Counter, error) {
	var info counterInfo
	if err := l.call("query_counter_info", uintptr(id), counterInfoVersion0, uintptr(unsafe.Pointer(&info))); err != nil {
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

// NewConfig makes a config of counters, of which there is at least one. It
// returns ErrConflict if they do not fit. It touches no hardware.
func (g *GPU) NewConfig(counters []uint64) (config Config, err error) {
	err = g.tool.call(g.tool.createConfig, uintptr(g.id), uintptr(unsafe.Pointer(&counters[0])),
		uintptr(len(counters)), uintptr(unsafe.Pointer(&config)))
	return config, err
}

// RecordCounter returns the Key of the counter that a record belongs to.
func (l *library) RecordCounter(record uint64) (uint16, error) {
	var id uint64
	err := l.call("query_record_counter_id", uintptr(record), uintptr(unsafe.Pointer(&id)))
	return Counter{ID: id}.Key(), err
}
