// This is the entry point by which NVTX, NVIDIA's library for naming ranges, loads a profiler. Each
// library of a program has its own copy of NVTX, and each copy has us fill in its table.
#define _GNU_SOURCE
#include "agent.h"
#include "trace.h"

#include <pthread.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>

// This is nvtxEventAttributes_v2.
struct nvtx_attributes {
	uint16_t version, size;
	char unused[28];
	int32_t message_type;
	const void *message;
};

enum { NVTX_WIDE = 2 };

struct nvtx_name {
	char text[260];
};

// nvtx_narrow converts a wide string to UTF-8, whatever the program's locale.
static const char *nvtx_narrow(const wchar_t *wide, struct nvtx_name *name) {
	char *to = name->text;
	for (; wide && *wide && to + 4 < name->text + sizeof name->text; wide++) {
		uint32_t c = *wide;
		int more = (c >= 0x80) + (c >= 0x800) + (c >= 0x10000);
		*to++ = more ? (0xff80 >> more | c >> 6 * more) & 0xff : c;
		while (more--)
			*to++ = 0x80 | (c >> 6 * more & 0x3f);
	}
	*to = 0;
	return name->text;
}

// The handle of a registered string is our copy of its text, so it is read as plain text is.
static const char *nvtx_message(const struct nvtx_attributes *attributes, struct nvtx_name *name) {
	if (!attributes || !attributes->message_type || !attributes->message)
		return "";
	return attributes->message_type == NVTX_WIDE ? nvtx_narrow(attributes->message, name) : attributes->message;
}

static int nvtx_compare(const void *a, const void *b) { return strcmp(a, b); }

// nvtx_keep returns the one lasting copy of a text, which also serves as the handle of a domain.
static const char *nvtx_keep(const char *text) {
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	static void *tree;
	char *copy = strdup(text ? text : "");
	pthread_mutex_lock(&lock);
	char **found = copy ? tsearch(copy, &tree, nvtx_compare) : NULL, *kept = found ? *found : NULL;
	pthread_mutex_unlock(&lock);
	if (kept != copy)
		free(copy);
	return kept;
}

#define NVTX_ROOM (&(struct nvtx_name){0})

static uint64_t nvtx_start(const struct nvtx_attributes *a) { return wavecount_start_range(nvtx_message(a, NVTX_ROOM)); }
static uint64_t nvtx_start_text(const char *text) { return wavecount_start_range(text ? text : ""); }
static uint64_t nvtx_start_wide(const wchar_t *text) { return wavecount_start_range(nvtx_narrow(text, NVTX_ROOM)); }
static int nvtx_push_in(const void *domain, const struct nvtx_attributes *a) { return wavecount_push_range(domain, nvtx_message(a, NVTX_ROOM)); }
static int nvtx_push(const struct nvtx_attributes *a) { return nvtx_push_in(NULL, a); }
static int nvtx_push_text(const char *text) { return wavecount_push_range(NULL, text ? text : ""); }
static int nvtx_push_wide(const wchar_t *text) { return wavecount_push_range(NULL, nvtx_narrow(text, NVTX_ROOM)); }
static int nvtx_pop(void) { return wavecount_pop_range(NULL); }
static const char *nvtx_keep_wide(const wchar_t *text) { return nvtx_keep(nvtx_narrow(text, NVTX_ROOM)); }

#define NVTX_ANY_DOMAIN __attribute__((unused)) const void *domain

static uint64_t nvtx_start_in(NVTX_ANY_DOMAIN, const struct nvtx_attributes *a) { return nvtx_start(a); }
static void nvtx_end_in(NVTX_ANY_DOMAIN, uint64_t handle) { wavecount_end_range(handle); }
static const char *nvtx_register(NVTX_ANY_DOMAIN, const char *text) { return nvtx_keep(text); }
static const char *nvtx_register_wide(NVTX_ANY_DOMAIN, const wchar_t *text) { return nvtx_keep_wide(text); }

typedef void (*nvtx_function)(void);

// These are NVTX's modules CORE and CORE2, and the places of the functions in each.
static const struct {
	int module;
	unsigned place;
	nvtx_function function;
} nvtx_functions[] = {
	{1, 4, (nvtx_function)nvtx_start},
	{1, 5, (nvtx_function)nvtx_start_text},
	{1, 6, (nvtx_function)nvtx_start_wide},
	{1, 7, (nvtx_function)wavecount_end_range},
	{1, 8, (nvtx_function)nvtx_push},
	{1, 9, (nvtx_function)nvtx_push_text},
	{1, 10, (nvtx_function)nvtx_push_wide},
	{1, 11, (nvtx_function)nvtx_pop},
	{5, 2, (nvtx_function)nvtx_start_in},
	{5, 3, (nvtx_function)nvtx_end_in},
	{5, 4, (nvtx_function)nvtx_push_in},
	{5, 5, (nvtx_function)wavecount_pop_range},
	{5, 10, (nvtx_function)nvtx_register},
	{5, 11, (nvtx_function)nvtx_register_wide},
	{5, 12, (nvtx_function)nvtx_keep},
	{5, 13, (nvtx_function)nvtx_keep_wide},
};

// This is NvtxExportTableCallbacks.
struct nvtx_callbacks {
	size_t size;
	int (*get_module_table)(int module, nvtx_function ***table, unsigned *count);
};

// NVTX calls this at its first use, if NVTX_INJECTION64_PATH names the library.
WAVECOUNT_EXPORT int InitializeInjectionNvtx2(const void *(*get_export_table)(uint32_t id)) {
	enum { CALLBACKS_TABLE = 1 };
	const struct nvtx_callbacks *callbacks = wavecount_trace_request() ? get_export_table(CALLBACKS_TABLE) : NULL;
	if (!callbacks)
		return 0;
	for (size_t i = 0; i < sizeof nvtx_functions / sizeof *nvtx_functions; i++) {
		nvtx_function **table;
		unsigned count, place = nvtx_functions[i].place;
		if (callbacks->get_module_table(nvtx_functions[i].module, &table, &count) && place < count && table[place])
			*table[place] = nvtx_functions[i].function;
	}
	return 1;
}

// An extension of NVTX has functions that begin or end a range with a payload, which is data in a
// layout of the program's own. A range may use them at one end only, as NCCL's do, and would otherwise
// never end. We read no payload, so a range that begins with one has this name.
static const char nvtx_payload_name[] = "[payload]";

#define NVTX_ANY_PAYLOAD __attribute__((unused)) const void *payloads, __attribute__((unused)) size_t count

static int nvtx_push_payload(const void *domain, NVTX_ANY_PAYLOAD) { return wavecount_push_range(domain, nvtx_payload_name); }
static int nvtx_pop_payload(const void *domain, NVTX_ANY_PAYLOAD) { return wavecount_pop_range(domain); }
static uint64_t nvtx_start_payload(NVTX_ANY_DOMAIN, NVTX_ANY_PAYLOAD) { return wavecount_start_range(nvtx_payload_name); }
static void nvtx_end_payload(NVTX_ANY_DOMAIN, uint64_t handle, NVTX_ANY_PAYLOAD) { wavecount_end_range(handle); }

// This is nvtxExtModuleSegment_t.
struct nvtx_segment {
	size_t id, count;
	nvtx_function *functions;
};

// This is the beginning of nvtxExtModuleInfo_t.
struct nvtx_extension {
	uint16_t version, size, module, compatibility;
	size_t segment_count;
	struct nvtx_segment *segments;
};

// NVTX calls this at the first use of each extension. It ignores the calls that we leave out.
WAVECOUNT_EXPORT int InitializeInjectionNvtxExtension(struct nvtx_extension *extension) {
	enum { PAYLOAD_MODULE = 2, PUSH = 3, POP, START, END };
	if (!wavecount_trace_request() || extension->module != PAYLOAD_MODULE || !extension->segment_count || extension->segments->count <= END)
		return 0;
	nvtx_function *functions = extension->segments->functions;
	functions[PUSH] = (nvtx_function)nvtx_push_payload;
	functions[POP] = (nvtx_function)nvtx_pop_payload;
	functions[START] = (nvtx_function)nvtx_start_payload;
	functions[END] = (nvtx_function)nvtx_end_payload;
	return 1;
}
