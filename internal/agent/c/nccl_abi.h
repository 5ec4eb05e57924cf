// This is the profiler plugin interface of NCCL and RCCL, versions 4 to 6, as far as we use it. The
// names are the libraries' own. A test in internal/collective/plugin compares every size, offset
// and value here with its testdata/nccl-profiler-abi.json.
#ifndef WAVECOUNT_NCCL_ABI_H
#define WAVECOUNT_NCCL_ABI_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

typedef enum { ncclSuccess = 0 } ncclResult_t;
typedef void (*ncclDebugLogger_t)(int level, unsigned long flags, const char *file, int line, const char *format, ...);

enum {
	ncclProfileGroup = 1 << 0,
	ncclProfileColl = 1 << 1,
	ncclProfileP2p = 1 << 2,
	ncclProfileProxyOp = 1 << 3,
	ncclProfileProxyStep = 1 << 4,
	ncclProfileProxyCtrl = 1 << 5,
	ncclProfileKernelCh = 1 << 6,
	ncclProfileNetPlugin = 1 << 7,
	ncclProfileGroupApi = 1 << 8,
	ncclProfileCollApi = 1 << 9,
	ncclProfileP2pApi = 1 << 10,
	ncclProfileKernelLaunch = 1 << 11,
	ncclProfileCeColl = 1 << 12,
	ncclProfileCeSync = 1 << 13,
	ncclProfileCeBatch = 1 << 14,
};

typedef enum {
	ncclProfilerKernelChStop = 22,
	ncclProfilerGroupStartApiStop = 23,
	ncclProfilerGroupEndApiStart = 24,
} ncclProfilerEventState_t;

typedef union {
	struct { uint64_t pTimer; } kernelCh;
} ncclProfilerEventStateArgs_t;

// Later versions only add fields at the ends of these.
#define NCCL_COLL_FIELDS \
	uint64_t seqNumber; const char *func; const void *sendBuff; void *recvBuff; size_t count; int root; const char *datatype;
#define NCCL_KERNEL_FIELDS uint8_t nChannels, nWarps; const char *algo, *proto;
#define NCCL_P2P_FIELDS const char *func; void *buff; const char *datatype; size_t count; int peer; uint8_t nChannels;

typedef struct { pid_t pid; uint8_t channelId; int peer, nSteps, chunkSize, isSend; } ncclProxyOpDescr;
typedef struct { uint8_t channelId; uint64_t pTimer; } ncclKernelChDescr;

typedef struct {
	uint8_t type;
	void *parentObj;
	int rank;
	union {
		struct { NCCL_COLL_FIELDS NCCL_KERNEL_FIELDS } coll;
		struct { NCCL_P2P_FIELDS } p2p;
		ncclProxyOpDescr proxyOp;
		ncclKernelChDescr kernelCh;
	};
} ncclProfilerEventDescr_v4_t;

typedef struct {
	uint64_t type;
	void *parentObj;
	int rank;
	union {
		struct { bool graphCaptured; int groupDepth; } groupApi;
		struct { const char *func; size_t count; const char *datatype; int root; void *stream; bool graphCaptured; } collApi;
		struct { const char *func; size_t count; const char *datatype; void *stream; bool graphCaptured; } p2pApi;
		struct { void *stream; } kernelLaunch;
		struct { NCCL_COLL_FIELDS NCCL_KERNEL_FIELDS void *parentGroup; } coll;
		struct { NCCL_P2P_FIELDS void *parentGroup; } p2p;
		ncclProxyOpDescr proxyOp;
		ncclKernelChDescr kernelCh;
		// Version 5 lacks the rest, and is otherwise the same.
		struct {
			NCCL_COLL_FIELDS
			const char *syncStrategy;
			bool intraBatchSync;
			uint32_t batchSize, numBatches, ceSeqNum;
			void *stream;
		} ceColl;
		struct { bool isComplete; int nRanks; } ceCollSync;
		struct { int numOps; size_t totalBytes; bool useIntraSync; } ceCollBatch;
	};
} ncclProfilerEventDescr_v5_t, ncclProfilerEventDescr_v6_t;

typedef struct {
	const char *name;
	ncclResult_t (*init)(void **context, int *mask, const char *name, uint64_t id, int nodes, int ranks, int rank, ncclDebugLogger_t log);
	ncclResult_t (*startEvent)(void *context, void **handle, ncclProfilerEventDescr_v4_t *event);
	ncclResult_t (*stopEvent)(void *handle);
	ncclResult_t (*recordEventState)(void *handle, ncclProfilerEventState_t state, ncclProfilerEventStateArgs_t *args);
	ncclResult_t (*finalize)(void *context);
} ncclProfiler_v4_t;

typedef struct {
	const char *name;
	ncclResult_t (*init)(void **context, uint64_t id, int *mask, const char *name, int nodes, int ranks, int rank, ncclDebugLogger_t log);
	ncclResult_t (*startEvent)(void *context, void **handle, ncclProfilerEventDescr_v6_t *event);
	ncclResult_t (*stopEvent)(void *handle);
	ncclResult_t (*recordEventState)(void *handle, ncclProfilerEventState_t state, ncclProfilerEventStateArgs_t *args);
	ncclResult_t (*finalize)(void *context);
} ncclProfiler_v5_t, ncclProfiler_v6_t;

#endif
