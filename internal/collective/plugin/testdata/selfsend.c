// Sends to itself through the real NCCL, on one GPU. It needs no SDK.
//
//	selfsend LIBNCCL check   1,000 groups of floats, 100 of bytes, and a graph
//	selfsend LIBNCCL time    prints the nanoseconds that a group takes to enqueue
//	selfsend LIBNCCL floor   the same, with two bare events around each group
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { FLOATS = 1024, UINT8 = 1, FLOAT32 = 7, BLOCKS = 101, BLOCK = 200 };

typedef struct { char bytes[128]; } unique_id;

static void *cuda, *nccl, *comm, *stream, *from, *to;

static void *find(void *library, const char *name) {
	void *function = library ? dlsym(library, name) : NULL;
	if (!function) {
		fprintf(stderr, "no %s: %s\n", name, dlerror());
		exit(1);
	}
	return function;
}

static void check(const char *name, int result) {
	if (result) {
		fprintf(stderr, "%s returned %d\n", name, result);
		exit(1);
	}
}

#define CALL(library, name, ...) \
	do { \
		static int (*function)(); \
		if (!function) \
			function = find(library, #name); \
		check(#name, function(__VA_ARGS__)); \
	} while (0)

static void group(size_t count, int type) {
	CALL(nccl, ncclGroupStart);
	CALL(nccl, ncclSend, from, count, type, 0, comm, stream);
	CALL(nccl, ncclRecv, to, count, type, 0, comm, stream);
	CALL(nccl, ncclGroupEnd);
}

static void run_check(void) {
	float sent[FLOATS], received[FLOATS];
	for (int i = 0; i < FLOATS; i++)
		sent[i] = i;
	CALL(cuda, cuMemcpyHtoD_v2, from, sent, sizeof sent);
	CALL(cuda, cuCtxSynchronize);
	for (int i = 0; i < 1000; i++)
		group(FLOATS, FLOAT32);
	for (int i = 0; i < 100; i++)
		group(777, UINT8);

	// The poller is still at work while this is captured in global mode.
	void *graph, *exec;
	CALL(cuda, cuStreamBeginCapture_v2, stream, 0);
	group(FLOATS, FLOAT32);
	CALL(cuda, cuStreamEndCapture, stream, &graph);
	CALL(cuda, cuGraphInstantiateWithFlags, &exec, graph, 0ULL);
	CALL(cuda, cuMemsetD8Async, to, 0, sizeof received, stream);
	CALL(cuda, cuGraphLaunch, exec, stream);
	CALL(cuda, cuStreamSynchronize, stream);
	CALL(cuda, cuMemcpyDtoH_v2, received, to, sizeof received);
	check("comparing the data", memcmp(sent, received, sizeof sent));
	CALL(cuda, cuGraphExecDestroy, exec);
	CALL(cuda, cuGraphDestroy, graph);
}

static int64_t now(void) {
	struct timespec t;
	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec * 1000000000LL + t.tv_nsec;
}

static int ascending(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }

static void run_time(int with_events) {
	int times[BLOCKS];
	void *events[BLOCK][2];
	for (int i = 0; i < 2 * BLOCK; i++)
		CALL(cuda, cuEventCreate, &events[i / 2][i % 2], 0);
	for (int block = 0; block < BLOCKS; block++) {
		int64_t start = now();
		for (int i = 0; i < BLOCK; i++) {
			if (with_events)
				CALL(cuda, cuEventRecord, events[i][0], stream);
			group(FLOATS, FLOAT32);
			if (with_events)
				CALL(cuda, cuEventRecord, events[i][1], stream);
		}
		times[block] = (now() - start) / BLOCK;
		CALL(cuda, cuStreamSynchronize, stream);
	}
	qsort(times, BLOCKS, sizeof *times, ascending);
	printf("median %d\n", times[BLOCKS / 2]);
}

int main(int argc, char **argv) {
	check("counting the arguments", argc != 3);
	cuda = dlopen("libcuda.so.1", RTLD_NOW);
	nccl = dlopen(argv[1], RTLD_NOW);
	void *context;
	CALL(cuda, cuInit, 0);
	CALL(cuda, cuDevicePrimaryCtxRetain, &context, 0);
	CALL(cuda, cuCtxSetCurrent, context);
	CALL(cuda, cuStreamCreate, &stream, 1);
	CALL(cuda, cuMemAlloc_v2, &from, FLOATS * sizeof(float));
	CALL(cuda, cuMemAlloc_v2, &to, FLOATS * sizeof(float));
	int version;
	unique_id id;
	CALL(nccl, ncclGetVersion, &version);
	printf("nccl %d\n", version);
	CALL(nccl, ncclGetUniqueId, &id);
	CALL(nccl, ncclCommInitRank, &comm, 1, id, 0);
	if (strcmp(argv[2], "check") == 0)
		run_check();
	else
		run_time(strcmp(argv[2], "floor") == 0);
	CALL(nccl, ncclCommDestroy, comm);
	return 0;
}
