//go:build linux && amd64

package sdk

import (
	"fmt"
	"structs"
	"sync/atomic"
	"unsafe"

	"github.com/ebitengine/purego"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/core/worker"
	"github.com/wavecount/wavecount/internal/dl"
)

// The structs in this file mirror HSA's, and are the same in every supported release. A field's tag
// gives its C name, by which a test checks its offset.

// hsaTable holds HSA's functions. Every caller goes through it, and the SDK hands it to its tools
// so that they can put their own functions in.
type hsaTable struct {
	_    structs.HostLayout
	_    [4]uint32
	core *hsaCoreTable `c:"core_"`
	amd  *hsaAMDTable  `c:"amd_ext_"`
}

type hsaCoreTable struct {
	_            structs.HostLayout
	_            [8]uintptr
	agentGetInfo uintptr `c:"hsa_agent_get_info_fn"`
	queueCreate  uintptr `c:"hsa_queue_create_fn"`
	_            uintptr
	queueDestroy uintptr `c:"hsa_queue_destroy_fn"`
	_            [11]uintptr
	// These four differ only in how they order memory.
	addWriteIndex [4]uintptr `c:"hsa_queue_add_write_index_scacq_screl_fn"`
}

type hsaAMDTable struct {
	_              structs.HostLayout
	_              [10]uintptr
	onEventThread  uintptr `c:"hsa_amd_async_function_fn"`
	_              [29]uintptr
	addInterceptor uintptr `c:"hsa_amd_queue_intercept_register_fn"`
}

// agentNodeInfo asks hsa_agent_get_info for the number that the SDK calls logical_node_id.
const agentNodeInfo = 0xa004

// hsaQueue is a ring of packets. The indexes count packets and never wrap around. Those before
// readIndex have passed through the SDK, and those from there to writeIndex are reserved or
// written.
type hsaQueue struct {
	_          structs.HostLayout
	_          uint64
	packets    *packet `c:"base_address"`
	_          uint64
	size       uint32 `c:"size"`
	id         uint64 `c:"id"`
	_          [2]uint64
	writeIndex atomic.Uint64 `c:"write_dispatch_id"`
	_          [8]uint64
	readIndex  atomic.Uint64 `c:"read_dispatch_id"`
}

// packet is one slot of a queue. The fields after the header are those of a kernel's packet.
type packet struct {
	_            structs.HostLayout
	header       uint32    `c:"header"`
	workgroup    [3]uint16 `c:"workgroup_size_x"`
	grid         [3]uint32 `c:"grid_size_x"`
	scratchBytes uint32    `c:"private_segment_size"`
	sharedBytes  uint32    `c:"group_segment_size"`
	code         uint64    `c:"kernel_object"`
	_            [3]uint64
}

// The low byte of a header is the packet's type. A slot is invalid until its packet is written, and
// again once that has passed through the SDK.
const (
	packetInvalid = 1
	packetKernel  = 2
)

func (p *packet) kind() uint8 { return uint8(p.header) }

// at copies a slot of the queue, which other threads may be changing. A packet's header is written
// last, so it is read first.
func (q *hsaQueue) at(index uint64) packet {
	slot := &unsafe.Slice(q.packets, q.size)[index%uint64(q.size)]
	header := atomic.LoadUint32(&slot.header)
	copied := *slot
	copied.header = header
	return copied
}

// hookQueues puts our functions into HSA's table. HSA has made no queue yet. It is called again if
// a program shuts HSA down and starts it anew.
func (t *tracker) hookQueues(table *hsaTable) {
	t.hsa.Store(table)
	core := table.core
	if core.queueCreate == stubs.create {
		return
	}
	shared.nextCreate, shared.nextDestroy, shared.nextReserve = core.queueCreate, core.queueDestroy, core.addWriteIndex
	core.queueCreate, core.queueDestroy, core.addWriteIndex = stubs.create, stubs.destroy, stubs.reserve
	dl.CallAt(dl.Symbol("__cxa_atexit"), stubs.exit, 0, 0)
}

func makeQueueCallbacks() {
	shared.slowLaunch = purego.NewCallback(onSlowLaunch)
	shared.queueCreated = purego.NewCallback(onQueueCreated)
	shared.queueClosing = purego.NewCallback(onQueueClosing)
	shared.queueDestroyed = purego.NewCallback(onQueueDestroyed)
}

func onSlowLaunch() (origin uint64) {
	t := current.Load()
	defer worker.Recover("the launch callback", t.fail)
	return t.tracker.slowLaunch()
}

func onQueueCreated(ring *hsaQueue, agent uintptr) {
	t := current.Load()
	defer worker.Recover("the queue callback", t.fail)
	if err := t.tracker.watch(ring, agent); err != nil {
		t.fail(err)
	}
}

func onQueueClosing(id uint64) {
	t := current.Load()
	defer worker.Recover("the queue callback", t.fail)
	t.tracker.closeQueue(id)
}

func onQueueDestroyed(id uint64) {
	t := current.Load()
	defer worker.Recover("the queue callback", t.fail)
	t.tracker.removeQueue(id)
}

// watch begins to follow a new queue, which nothing else uses yet.
func (t *tracker) watch(ring *hsaQueue, agent uintptr) error {
	hsa := t.hsa.Load()
	node := int32(-1)
	dl.CallAt(hsa.core.agentGetInfo, agent, agentNodeInfo, uintptr(unsafe.Pointer(&node)))
	gpu := t.tool.gpuAtNode(node)
	if gpu == nil || int32(dl.CallAt(hsa.amd.addInterceptor, uintptr(unsafe.Pointer(ring)), stubs.intercept, uintptr(ring.id))) != 0 {
		return &driver.Error{
			Kind: driver.ErrUnsupported, Detail: fmt.Sprintf("the kernels of a queue on node %d cannot be seen", node),
			Remedy: "use sampling mode, or " + installRemedy,
		}
	}
	t.addQueue(ring, gpu)
	return nil
}

// sendFence has HSA's event thread log a fence, once it has returned from the handler that it is
// in.
func (t *tracker) sendFence() error {
	if status := int32(dl.CallAt(t.hsa.Load().amd.onEventThread, stubs.fence, 0)); status != 0 {
		return &driver.Error{Call: "hsa_amd_async_function", Code: int(status)}
	}
	return nil
}
