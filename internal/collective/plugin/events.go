package plugin

// Type is a type of event that NCCL announces. Each is one bit, and a set of them is a mask.
type Type uint32

// These are NCCL's constants ncclProfileGroup, ncclProfileColl and so on.
const (
	Group        Type = 1 << iota // the calls that one kernel runs
	Coll                          // a collective
	P2p                           // a send or a receive
	ProxyOp                       // work of NCCL's proxy thread, which drives the network; ignored
	ProxyStep                     // likewise
	ProxyCtrl                     // likewise
	KernelCh                      // one channel's part of a Coll or P2p
	NetPlugin                     // work of a network plugin; ignored
	GroupAPI                      // the program's outermost ncclGroupStart and ncclGroupEnd
	CollAPI                       // the program's call within a GroupAPI; the parent of a Coll
	P2pAPI                        // the same for a P2p
	KernelLaunch                  // the launch of a kernel, within a GroupAPI
	CeColl                        // a collective that the GPU's copy engines run, with no kernel
	CeSync                        // a step of a CeColl that waits for the other ranks
	CeBatch                       // a step of a CeColl that copies
)

// These are the types that we handle, by the version of the interface that introduced them.
const (
	ofVersion4 = Group | Coll | P2p | KernelCh
	ofVersion5 = GroupAPI | CollAPI | P2pAPI | KernelLaunch
	ofVersion6 = CeColl | CeSync | CeBatch
)

// supported returns the types of event that we handle and that a version of the interface has.
func supported(version int) Type {
	switch version {
	case 4:
		return ofVersion4
	case 5:
		return ofVersion4 | ofVersion5
	default:
		return ofVersion4 | ofVersion5 | ofVersion6
	}
}

// Event is what NCCL says about an event, in any version of the interface. Only the fields that
// apply to its Type are set. Its strings are NCCL's memory, and are valid only during
// [Plugin.Start].
type Event struct {
	Type   Type
	Parent Handle
	// Group is the Group event of a collective, a send or a receive.
	Group    Handle
	Captured bool // the work goes into a graph
	Stream   uintptr

	Func, Datatype      string
	Algorithm, Protocol string
	Count, Sequence     uint64
	Peer, Channels      int

	Channel int    // of a KernelCh
	Timer   uint64 // the GPU's timer at the start of a KernelCh
	Bytes   uint64 // of a CeBatch
}

// Handle is what NCCL holds for a communicator or an event. It is not an address but a serial
// number with three flag bits, so a handle that is stale, is used twice or comes from another
// process can do no harm. Zero means no handle.
type Handle uint64

const (
	// WantsStop is set in the handles for which [Plugin.Stop] has something to do.
	WantsStop Handle = 1 << iota
	// capturedBit is set in the handle of an API event whose work goes into a graph.
	capturedBit
	// APIBit is set in the handle of an API event: a GroupAPI, CollAPI or P2pAPI. The last two take
	// the serial number of their GroupAPI.
	APIBit
	// SerialStep is the lowest bit of the serial number.
	SerialStep
)

// apiGroup returns the serial number of the GroupAPI that an API event is or belongs to, or else 0.
func (h Handle) apiGroup() Handle {
	if h&APIBit == 0 {
		return 0
	}
	return h &^ (SerialStep - 1)
}

func (h Handle) captured() bool { return h&(APIBit|capturedBit) == APIBit|capturedBit }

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
	case "Unknown": // NCCL's table of names lacks only ncclUint8, and passes this for it.
		return 1
	default:
		return 0
	}
}
