//go:build linux && amd64

package main

// #include <stdlib.h>
// #include "nccl_event.h"
import "C"

import (
	"fmt"
	"os"
	"runtime"
	"sync"
	"unsafe"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/amd/hip"
	"github.com/wavecount/wavecount/internal/collective/plugin"
	"github.com/wavecount/wavecount/internal/core/worker"
	"github.com/wavecount/wavecount/internal/nvidia/cuda"
	"github.com/wavecount/wavecount/internal/timing/gpuevent"
)

// This compiles only if C and Go agree on which bit of a handle is WantsStop.
var _ = [1]struct{}{}[plugin.WantsStop-C.WAVECOUNT_WANTS_STOP]

// pluginProcessors is the least GOMAXPROCS for the plugin: one each for its poller and its writer,
// a thread of the host, and NCCL's own thread. A rank that is bound to one core would otherwise get
// a single one, and its calls into the plugin would then wait for Go's scheduler.
const pluginProcessors = 4

var thePlugin = sync.OnceValue(func() *plugin.Plugin {
	if runtime.GOMAXPROCS(0) < pluginProcessors {
		runtime.GOMAXPROCS(pluginProcessors)
	}
	return plugin.New(plugin.Host{
		Getenv: hostGetenv, Stderr: os.Stderr,
		GPU: func() (plugin.GPU, error) { return gpuevent.InUse() },
		WatchCaptures: func() (func() error, error) {
			if hip.Loaded() { // only NVIDIA has a way to watch captures without counting
				return nil, driver.ErrUnsupported
			}
			return cuda.WatchCaptures()
		},
	})
})

// hostGetenv reads a variable through C. [os.Getenv] would miss what the host has set at run time.
func hostGetenv(name string) string {
	text := C.CString(name)
	defer C.free(unsafe.Pointer(text))
	return C.GoString(C.getenv(text))
}

// borrow returns a C string without copying it, so the result lasts only as long as that does.
func borrow(text *C.char) string {
	if text == nil {
		return ""
	}
	length := 0
	for *(*byte)(unsafe.Add(unsafe.Pointer(text), length)) != 0 {
		length++
	}
	return unsafe.String((*byte)(unsafe.Pointer(text)), length)
}

func pluginPanicked(err error) {
	// If the panic came from making the plugin, thePlugin panics again, so we print it ourselves.
	defer worker.Recover("the collectives plugin", func(error) { fmt.Fprintln(os.Stderr, "wavecount:", err) })
	thePlugin().Report(err)
}

//export wavecountNCCLInit
func wavecountNCCLInit(version C.int, id uint64, name *C.char, ranks, rank C.int) (handle uint64, mask uint32) {
	defer worker.Recover("the collectives plugin's init", pluginPanicked)
	communicator, events := thePlugin().Init(plugin.Communicator{
		Interface: int(version), ID: id, Name: C.GoString(name), Rank: int(rank), Ranks: int(ranks),
	})
	return uint64(communicator), uint32(events)
}

//export wavecountNCCLStart
func wavecountNCCLStart(communicator uint64, e *C.wavecount_event) uint64 {
	defer worker.Recover("the collectives plugin's startEvent", pluginPanicked)
	return uint64(thePlugin().Start(plugin.Handle(communicator), &plugin.Event{
		Type: plugin.Type(e.kind), Parent: plugin.Handle(e.parent), Group: plugin.Handle(e.group),
		Captured: bool(e.captured), Stream: uintptr(e.stream),
		Func: borrow(e.function), Datatype: borrow(e.datatype), Algorithm: borrow(e.algorithm), Protocol: borrow(e.protocol),
		Count: uint64(e.count), Sequence: uint64(e.sequence), Peer: int(e.peer), Channels: int(e.channels),
		Channel: int(e.channel), Timer: uint64(e.timer), Bytes: uint64(e.bytes),
	}))
}

//export wavecountNCCLStop
func wavecountNCCLStop(handle uint64) {
	defer worker.Recover("the collectives plugin's stopEvent", pluginPanicked)
	thePlugin().Stop(plugin.Handle(handle))
}

//export wavecountNCCLStopChannel
func wavecountNCCLStopChannel(handle, timer uint64) {
	defer worker.Recover("the collectives plugin's recordEventState", pluginPanicked)
	thePlugin().StopChannel(plugin.Handle(handle), timer)
}

//export wavecountNCCLFinalize
func wavecountNCCLFinalize(communicator uint64) {
	defer worker.Recover("the collectives plugin's finalize", pluginPanicked)
	thePlugin().Finalize(plugin.Handle(communicator))
}

//export wavecountNCCLExit
func wavecountNCCLExit() {
	defer worker.Recover("the collectives plugin's exit handler", pluginPanicked)
	thePlugin().Close()
}
