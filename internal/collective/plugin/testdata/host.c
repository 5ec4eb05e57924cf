// Drives a profiler plugin as NCCL does, with no GPU. Its arguments are
// NAME=NUMBER, for the settings below. It prints the mask that the plugin asked
// for, and at the end the GPU events that are left.
//
// In each round, each communicator has an AllReduce of 1,024 floats, a group of
// a Send of 100 doubles and a Recv of 50, and from version 6 an AllGather of
// 256 bytes a rank on the copy engines. A kernel has two channels.
#include "gpu.h"
#include "nccl_abi.h"

#include <assert.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

static int version = 6, threads = 1, comms = 1, rounds = 10, rank, ranks = 4;
static int same_id;     // all communicators have one hash
static int kernel_us;   // how long a kernel runs
static int late_us;     // how long this rank dawdles before each round
static int halt = -1;   // the round before which this rank stops for good
static int synchronize; // wait for the stream after each round
static int no_finalize; // exit with the communicators alive
static int abuse;       // also make calls that a sound library would not
static int reduces;     // end with one kernel that runs this many Reduces
static int with_fork;   // also make calls in a forked child, which then exits

#define SETTING(name) {#name "=%d", &name}
static const struct { const char *format; int *value; } settings[] = {
	SETTING(version), SETTING(threads), SETTING(comms), SETTING(rounds), SETTING(rank), SETTING(ranks),
	SETTING(same_id), SETTING(kernel_us), SETTING(late_us), SETTING(halt), SETTING(synchronize),
	SETTING(no_finalize), SETTING(abuse), SETTING(with_fork), SETTING(reduces),
};

enum { CHANNELS = 2, UNSET = 0x5a5a };

typedef ncclProfilerEventDescr_v6_t descriptor;

static ncclProfiler_v4_t *v4;
static ncclProfiler_v6_t *plugin; // only init and startEvent differ in version 4
static int mask;
static pthread_barrier_t together;
// arrivals, in the file that HOST_MEETING names, counts each rank's AllReduces.
static uint64_t *arrivals;

struct comm {
	void *context, *stream;
};

struct kernel {
	struct comm *comm;
	sem_t announced;
	void *tasks[2];
	int count;
	uint64_t meeting; // 0 if it waits for no other rank
};

static bool wanted(int types) { return __atomic_load_n(&mask, __ATOMIC_RELAXED) & types; }

static ncclResult_t start_v4(void *context, void **handle, const descriptor *d) {
	ncclProfilerEventDescr_v4_t old = {.type = d->type, .parentObj = d->parentObj, .rank = d->rank};
	switch (d->type) {
	case ncclProfileColl:
		old.parentObj = d->coll.parentGroup;
		memcpy(&old.coll, &d->coll, sizeof old.coll);
		break;
	case ncclProfileP2p:
		old.parentObj = d->p2p.parentGroup;
		memcpy(&old.p2p, &d->p2p, sizeof old.p2p);
		break;
	case ncclProfileKernelCh:
		old.kernelCh = d->kernelCh;
		break;
	}
	return v4->startEvent(context, handle, &old);
}

// start raises an event if the plugin wants it or one of the types below it.
static void *start(struct comm *c, int below, descriptor d) {
	if (!wanted(d.type | below) || (version == 4 && d.type > UINT8_MAX))
		return NULL;
	void *handle = (void *)UNSET;
	d.rank = rank;
	assert((version == 4 ? start_v4(c->context, &handle, &d) : plugin->startEvent(c->context, &handle, &d)) == ncclSuccess);
	assert(handle != (void *)UNSET);
	return handle;
}

static void *stop(void *handle) {
	if (handle)
		assert(plugin->stopEvent(handle) == ncclSuccess);
	return handle;
}

static void state(void *handle, ncclProfilerEventState_t to, ncclProfilerEventStateArgs_t *args) {
	if (handle)
		assert(plugin->recordEventState(handle, to, args) == ncclSuccess);
}

static void busy(void *unused) {
	(void)unused;
	if (kernel_us)
		usleep(kernel_us);
}

// run_kernel also does the proxy thread's part, which is to report the channels.
static void run_kernel(void *argument) {
	struct kernel *k = argument;
	while (sem_wait(&k->announced)) {}
	void *channels[2 * CHANNELS];
	for (int i = 0; i < k->count * CHANNELS; i++)
		channels[i] = start(k->comm, 0, (descriptor){
			.type = ncclProfileKernelCh, .parentObj = k->tasks[i / CHANNELS], .kernelCh = {i % CHANNELS, gpu_timer()}});
	if (arrivals && k->meeting) {
		__atomic_store_n(&arrivals[rank], k->meeting, __ATOMIC_SEQ_CST);
		for (int other = 0; other < ranks; other++)
			while (__atomic_load_n(&arrivals[other], __ATOMIC_SEQ_CST) < k->meeting)
				usleep(200);
	}
	busy(NULL);
	for (int i = k->count * CHANNELS; i-- > 0;) {
		state(channels[i], ncclProfilerKernelChStop, &(ncclProfilerEventStateArgs_t){.kernelCh = {gpu_timer()}});
		stop(channels[i]);
	}
	free(k);
}

static void *start_api_group(struct comm *c) {
	void *group = start(c, ~0, (descriptor){.type = ncclProfileGroupApi, .groupApi = {false, 1}});
	state(group, ncclProfilerGroupStartApiStop, NULL);
	return group;
}

// launch raises the events of ncclGroupEnd, in NCCL's order.
static void launch(struct comm *c, void *api_group, descriptor *tasks, int count, uint64_t meeting) {
	struct kernel *k = calloc(1, sizeof *k);
	*k = (struct kernel){.comm = c, .count = count, .meeting = meeting};
	sem_init(&k->announced, 0, 0);
	state(api_group, ncclProfilerGroupEndApiStart, NULL);
	void *kernel = start(c, 0, (descriptor){.type = ncclProfileKernelLaunch, .parentObj = api_group, .kernelLaunch = {c->stream}});
	gpu_launch(c->stream, run_kernel, k);
	stop(kernel);
	void *group = start(c, ncclProfileColl | ncclProfileP2p | ncclProfileKernelCh, (descriptor){.type = ncclProfileGroup});
	for (int i = 0; i < count; i++) {
		*(tasks[i].type == ncclProfileColl ? &tasks[i].coll.parentGroup : &tasks[i].p2p.parentGroup) = group;
		k->tasks[i] = start(c, ncclProfileKernelCh, tasks[i]);
	}
	for (int i = 0; i < count; i++)
		stop(k->tasks[i]);
	stop(group);
	sem_post(&k->announced);
	stop(api_group);
}

static void *call_collective(struct comm *c, void *group, const char *func, size_t count, const char *type) {
	return stop(start(c, ncclProfileColl | ncclProfileKernelCh | ncclProfileCeColl, (descriptor){
		.type = ncclProfileCollApi, .parentObj = group, .collApi = {func, count, type, 0, c->stream, false}}));
}

static void all_reduce(struct comm *c, int round) {
	void *group = start_api_group(c);
	descriptor task = {
		.type = ncclProfileColl, .parentObj = call_collective(c, group, "AllReduce", 1024, "ncclFloat32"),
		.coll = {.seqNumber = round, .func = "AllReduce", .count = 1024, .datatype = "ncclFloat32", .nChannels = CHANNELS, .algo = "RING", .proto = "LL"},
	};
	launch(c, group, &task, 1, round + 1);
}

// The name lasts no longer than its event, and every 40th call has an unusually long algorithm.
static void reduce_many(struct comm *c) {
	void *api_group = start_api_group(c);
	stop(start(c, 0, (descriptor){.type = ncclProfileKernelLaunch, .parentObj = api_group, .kernelLaunch = {c->stream}}));
	void *group = start(c, ncclProfileColl, (descriptor){.type = ncclProfileGroup});
	for (int i = 0; i < reduces; i++) {
		static char name[8];
		descriptor task = {
			.type = ncclProfileColl, .parentObj = call_collective(c, api_group, "Reduce", i, "ncclInt8"),
			.coll = {.seqNumber = i, .func = strcpy(name, "Reduce"), .count = i, .datatype = "ncclInt8", .parentGroup = group,
			         .algo = i % 40 == 39 ? "AN_ALGORITHM_WHOSE_NAME_GOES_ON_AND_ON" : "RING"},
		};
		stop(start(c, 0, task));
		strcpy(name, "Gone");
	}
	stop(group);
	stop(api_group);
}

static void send_and_receive(struct comm *c) {
	void *group = start_api_group(c);
	descriptor tasks[2];
	for (int i = 0; i < 2; i++) {
		const char *func = i ? "Recv" : "Send";
		size_t count = i ? 50 : 100;
		void *call = stop(start(c, ncclProfileP2p | ncclProfileKernelCh, (descriptor){
			.type = ncclProfileP2pApi, .parentObj = group, .p2pApi = {func, count, "ncclFloat64", c->stream, false}}));
		tasks[i] = (descriptor){
			.type = ncclProfileP2p, .parentObj = call,
			.p2p = {.func = func, .datatype = "ncclFloat64", .count = count, .peer = (rank + (i ? ranks - 1 : 1)) % ranks, .nChannels = CHANNELS},
		};
	}
	launch(c, group, tasks, 2, 0);
}

static void copy_engine_gather(struct comm *c, int round) {
	void *group = start_api_group(c);
	void *whole = start(c, ncclProfileCeSync | ncclProfileCeBatch, (descriptor){
		.type = ncclProfileCeColl, .parentObj = call_collective(c, group, "AllGather", 256, "ncclInt8"),
		.ceColl = {.seqNumber = 2 * round, .func = "AllGather", .count = 256, .datatype = "ncclInt8", .stream = c->stream}});
	for (int i = 0; i < 3; i++) {
		void *part = start(c, 0, i == 1
			? (descriptor){.type = ncclProfileCeBatch, .parentObj = whole, .ceCollBatch = {ranks, 256 * ranks, false}}
			: (descriptor){.type = ncclProfileCeSync, .parentObj = whole, .ceCollSync = {i == 2, ranks}});
		gpu_launch(c->stream, busy, NULL);
		stop(part);
	}
	stop(whole);
	stop(group);
}

// misbehave raises every event that is no call of its own, with parents that are
// null, wild or of the wrong kind, and stops each twice.
static void misbehave(struct comm *c) {
	void *parents[] = {NULL, (void *)0x7fffdeadbee0, (void *)-1, c->context};
	int types[] = {ncclProfileKernelCh, ncclProfileCeSync, ncclProfileCeBatch, ncclProfileProxyOp, ncclProfileProxyStep, ncclProfileNetPlugin, 1 << 20};
	for (size_t p = 0; p < sizeof parents / sizeof *parents; p++) {
		for (size_t t = 0; t < sizeof types / sizeof *types; t++)
			stop(stop(start(c, ~0, (descriptor){.type = types[t], .parentObj = parents[p]})));
		assert(plugin->stopEvent(parents[p]) == ncclSuccess);
		assert(plugin->recordEventState(parents[p], ncclProfilerKernelChStop, NULL) == ncclSuccess);
	}
	void *handle;
	assert(plugin->startEvent(c->context, &handle, NULL) == ncclSuccess);
	assert(plugin->startEvent(NULL, NULL, NULL) == ncclSuccess);
	assert(plugin->finalize(NULL) == ncclSuccess);
}

static void init(struct comm *c, uint64_t id) {
	assert((version == 4 ? v4->init(&c->context, &mask, "world", id, 1, ranks, rank, NULL)
	                     : plugin->init(&c->context, id, &mask, "world", 1, ranks, rank, NULL)) == ncclSuccess);
}

static void fork_and_call(struct comm *c) {
	fflush(stdout);
	pid_t child = fork();
	if (child == 0) {
		assert(!start(c, ~0, (descriptor){.type = ncclProfileGroup}));
		assert(plugin->finalize(c->context) == ncclSuccess);
		init(c, 99);
		exit(0);
	}
	int status;
	assert(waitpid(child, &status, 0) == child && status == 0);
}

static void *run_thread(void *argument) {
	void *stream = gpu_stream();
	struct comm *all = calloc(comms, sizeof *all);
	pthread_barrier_wait(&together);
	for (int i = 0; i < comms; i++) {
		all[i].stream = stream;
		init(&all[i], 0xc0 + (same_id ? 0 : (uintptr_t)argument * comms + i));
	}
	for (int round = 0; round < rounds; round++) {
		while (round == halt)
			pause();
		if (late_us)
			usleep(late_us);
		for (struct comm *c = all; c < all + comms; c++) {
			all_reduce(c, round);
			send_and_receive(c);
			if (version >= 6)
				copy_engine_gather(c, round);
			if (abuse)
				misbehave(c);
			if (with_fork)
				fork_and_call(c);
		}
		if (synchronize)
			gpu_synchronize(stream);
	}
	if (reduces)
		reduce_many(all);
	// NCCL joins its proxy thread before it finalizes.
	if (wanted(ncclProfileKernelCh))
		gpu_synchronize(stream);
	for (struct comm *c = all; c < all + comms && !no_finalize; c++) {
		assert(plugin->finalize(c->context) == ncclSuccess);
		if (abuse) {
			assert(plugin->finalize(c->context) == ncclSuccess);
			all_reduce(c, rounds);
		}
	}
	if (!no_finalize)
		gpu_synchronize(stream);
	return NULL;
}

int main(int argc, char **argv) {
	for (int i = 1; i < argc; i++) {
		size_t s = 0;
		while (sscanf(argv[i], settings[s].format, settings[s].value) != 1)
			assert(++s < sizeof settings / sizeof *settings);
	}
	if (getenv("HOST_MEETING")) {
		int file = open(getenv("HOST_MEETING"), O_RDWR | O_CREAT, 0600);
		assert(file >= 0 && ftruncate(file, ranks * sizeof *arrivals) == 0);
		arrivals = mmap(NULL, ranks * sizeof *arrivals, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
		assert(arrivals != MAP_FAILED);
	}
	char symbol[32];
	snprintf(symbol, sizeof symbol, "ncclProfiler_v%d", version);
	void *library = dlopen(getenv("NCCL_PROFILER_PLUGIN"), RTLD_NOW | RTLD_LOCAL);
	assert(library);
	plugin = (void *)(v4 = dlsym(library, symbol));
	assert(plugin && strcmp(plugin->name, "wavecount") == 0);

	pthread_t *all = calloc(threads, sizeof *all);
	pthread_barrier_init(&together, NULL, threads);
	for (uintptr_t i = 0; i < (uintptr_t)threads; i++)
		assert(pthread_create(&all[i], NULL, run_thread, (void *)i) == 0);
	for (int i = 0; i < threads; i++)
		pthread_join(all[i], NULL);
	if (!no_finalize)
		dlclose(library);
	printf("mask %#x events %d\n", mask, gpu_events());
	return 0;
}
