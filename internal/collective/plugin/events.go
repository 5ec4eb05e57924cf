package plugin

// Type is a kind of event, and a set of them is a mask.
type Type uint32

// The values of ncclProfileGroup and the rest.
const (
	Group Type = 1 << iota
	Coll
	P2p
	ProxyOp
	ProxyStep
	ProxyCtrl
	KernelCh
	NetPlugin
	GroupAPI
	CollAPI
	P2pAPI
	KernelLaunch
	CeColl
	CeSync
	CeBatch
)

const (
	since4 = Group | Coll | P2p | KernelCh
	since5 = GroupAPI | CollAPI | P2pAPI | KernelLaunch
	since6 = CeColl | CeSync | CeBatch
)

// covered returns the events that we handle and a version of the interface has.
func covered(version int) Type {
	switch version {
	case 4:
		return since4
	case 5:
		return since4 | since5
	default:
		return since4 | since5 | since6
	}
}

// defaultMask leaves out kernel channels where stream events can do their job,
// because they keep the library's proxy thread spinning. Version 4 names no stream.
func defaultMask(version int) Type {
	if version == 4 {
		return since4
	}
	return covered(version) &^ KernelCh
}

// Event is a descriptor of any version. Its strings are valid for the call only.
type Event struct {
	Type   Type
	Parent Handle
	// Group is the Group event of a collective, a send or a receive.
	Group    Handle
	Captured bool
	Stream   uintptr

	Func, Datatype      string
	Algorithm, Protocol string
	Count, Sequence     uint64
	Peer, Channels      int

	Channel int
	Timer   uint64

	// Bytes is the size of a copy-engine batch.
	Bytes uint64
}

// Handle is what the library holds for a communicator or an event. It is a
// number that is never given out twice, and not an address, so one that is
// stale, doubled or from another process can do no harm. Zero is none.
type Handle uint64

const (
	// WantsStop is set in the handles for which Stop has something to do.
	WantsStop Handle = 1 << iota
	// capturedBit is set in the handle of an API call that goes into a graph.
	capturedBit
	// apiBit is set in the handle of an API call, which has its group's serial.
	apiBit
	serialStep
)

// apiGroup identifies the outermost ncclGroupStart above an API call, or is 0.
func (h Handle) apiGroup() Handle {
	if h&apiBit == 0 {
		return 0
	}
	return h &^ (serialStep - 1)
}

func (h Handle) captured() bool { return h&(apiBit|capturedBit) == apiBit|capturedBit }

// sizeOf returns the bytes in an element, or 0 for a type that is not known.
func sizeOf(datatype string) uint64 {
	switch datatype {
	case "ncclFloat32", "ncclInt32", "ncclUint32":
		return 4
	case "ncclBfloat16", "ncclFloat16":
		return 2
	case "ncclFloat64", "ncclInt64", "ncclUint64":
		return 8
	case "ncclInt8", "ncclUint8", "ncclFloat8e4m3", "ncclFloat8e5m2":
		return 1
	case "Unknown": // ncclUint8 is the one type that NCCL has no name for
		return 1
	default:
		return 0
	}
}
