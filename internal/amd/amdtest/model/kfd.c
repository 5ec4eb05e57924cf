// The ioctls of /dev/kfd. The GPUs are those of the topology folder that the test has written.
#include "model.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

// The numbers of two requests that Linux 6.1's header lacks. Only AMD's own build of the driver has
// the second.
enum { RUNTIME_ENABLE = 0x25, PROFILER = 0x86 };

static struct gpu gpus[MAX_GPUS];
static uint32_t gpu_count;
static pid_t owner; // the process that first used the driver

static FILE *open_node_file(int node, const char *name) {
  char path[128];
  snprintf(path, sizeof path, "/sys/class/kfd/kfd/topology/nodes/%d/%s", node, name);
  return fopen(path, "r");
}

// read_gpu fills in a GPU from a node of the topology, and returns false if there is no such node.
static bool read_gpu(int node, struct gpu *gpu) {
  FILE *file = open_node_file(node, "gpu_id");
  if (!file) return false;
  if (fscanf(file, "%u", &gpu->id) != 1) die("node %d has no gpu_id", node);
  fclose(file);

  file = open_node_file(node, "properties");
  if (!file) die("node %d has no properties", node);
  char name[64];
  unsigned long value, engines = 0;
  while (fscanf(file, "%63s %lu", name, &value) == 2) {
    if (!strcmp(name, "gfx_target_version")) gpu->gfx_version = value;
    if (!strcmp(name, "num_xcc")) gpu->xccs = value;
    if (!strcmp(name, "array_count")) engines = value;
  }
  fclose(file);
  gpu->engines = engines / gpu->xccs;
  gpu->counters = new_counters();
  return true;
}

// Node 0 is the CPU.
static void find_gpus(void) {
  owner = getpid();
  while (gpu_count < MAX_GPUS && read_gpu(gpu_count + 1, &gpus[gpu_count])) gpu_count++;
}

static struct gpu *find_gpu(uint32_t id) {
  for (uint32_t i = 0; i < gpu_count; i++)
    if (gpus[i].id == id) return &gpus[i];
  die("there is no GPU %u", id);
}

// Version 1.15 is recent enough for ROCm to use the ages of events.
static int get_version(struct kfd_ioctl_get_version_args *args) {
  args->major_version = 1;
  args->minor_version = 15;
  return 0;
}

static int get_clocks(struct kfd_ioctl_get_clock_counters_args *args) {
  args->system_clock_counter = args->cpu_clock_counter = now();
  args->gpu_clock_counter = args->system_clock_counter / NS_PER_TICK;
  args->system_clock_freq = 1000000000;
  return 0;
}

// An aperture is a range of addresses with a special use. Ordinary GPU memory may lie anywhere in
// the process's address space, and the two other apertures lie above that.
static int get_apertures(struct kfd_ioctl_get_process_apertures_new_args *args) {
  struct kfd_process_device_apertures *apertures = (void *)args->kfd_process_device_apertures_ptr;
  for (uint32_t i = 0; i < gpu_count && i < args->num_of_nodes; i++)
    apertures[i] = (struct kfd_process_device_apertures){
        .gpu_id = gpus[i].id,
        .gpuvm_base = 1 << 16,
        .gpuvm_limit = (1ull << 47) - 1,
        .lds_base = 1ull << 48,
        .lds_limit = 1ull << 48 | UINT32_MAX,
        .scratch_base = 2ull << 48,
        .scratch_limit = 2ull << 48 | UINT32_MAX,
    };
  args->num_of_nodes = gpu_count;
  return 0;
}

// ROCm has already reserved the addresses, so an allocation's handle only keeps the request.
static int allocate(struct kfd_ioctl_alloc_memory_of_gpu_args *args) {
  if (args->flags & KFD_IOC_ALLOC_MEM_FLAGS_USERPTR && args->va_addr != args->mmap_offset)
    die("host memory at %#llx cannot have another address on the GPU", args->mmap_offset);
  struct kfd_ioctl_alloc_memory_of_gpu_args *request = malloc(sizeof *request);
  *request = *args;
  args->handle = (uintptr_t)request;
  args->mmap_offset = 0;
  return 0;
}

static int release(struct kfd_ioctl_free_memory_of_gpu_args *args) {
  free((void *)args->handle);
  return 0;
}

// ROCm keeps the CPU out of the GPU's own memory. Here the CPU does the GPU's work, so it is let
// in.
static int map(struct kfd_ioctl_map_memory_to_gpu_args *args) {
  const struct kfd_ioctl_alloc_memory_of_gpu_args *memory = (void *)args->handle;
  if (memory->flags & KFD_IOC_ALLOC_MEM_FLAGS_VRAM)
    mprotect((void *)memory->va_addr, memory->size, PROT_READ | PROT_WRITE);
  args->n_success = args->n_devices;
  return 0;
}

static int unmap(struct kfd_ioctl_unmap_memory_from_gpu_args *args) {
  args->n_success = args->n_devices;
  return 0;
}

static int get_available_memory(struct kfd_ioctl_get_available_memory_args *args) {
  args->available = 60ull << 30;
  return 0;
}

// XNACK lets a GPU retry after a page fault. The model's GPUs have it off.
static int set_xnack(struct kfd_ioctl_set_xnack_mode_args *args) {
  if (args->xnack_enabled > 0) return EPERM;
  args->xnack_enabled = 0;
  return 0;
}

// ROCm writes to a queue's doorbell when it has added packets. The model polls instead, so a
// doorbell is only a word of memory.
static int create_queue(struct kfd_ioctl_create_queue_args *args) {
  int id = add_queue((struct queue){
      .gpu = find_gpu(args->gpu_id),
      .is_sdma = args->queue_type != KFD_IOC_QUEUE_TYPE_COMPUTE_AQL,
      .ring = (void *)args->ring_base_address,
      .ring_bytes = args->ring_size,
      .read_index = (void *)args->read_pointer_address,
      .write_index = (void *)args->write_pointer_address,
  });
  if (id < 0) return ENOMEM;
  args->queue_id = id;
  args->doorbell_offset = sizeof(uint64_t) * id;
  return 0;
}

struct profiler_args {
  enum { LOCK_COUNTERS, SAMPLE_PC, GET_PROFILER_VERSION } operation;
  _Alignas(8) uint32_t gpu_id;
  uint32_t lock, count_all_queues;
};

static int profiler(const struct profiler_args *args) {
  if (args->operation == SAMPLE_PC) return ENOTTY;
  if (args->operation == LOCK_COUNTERS)
    find_gpu(args->gpu_id)->all_counted = args->lock && args->count_all_queues;
  return 0;
}

// A request is known by its number alone, because its size grows from one release to the next.
int kfd_ioctl(unsigned long request, void *args) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, find_gpus);
  // Like the driver, the model refuses a forked child. The child has none of the model's threads.
  if (getpid() != owner) return EBADF;

  const uint32_t *id = args; // the first field of the requests that name an event or a queue
#define REQUEST(name) _IOC_NR(AMDKFD_IOC_##name)
  switch (_IOC_NR(request)) {
  case REQUEST(GET_VERSION): return get_version(args);
  case REQUEST(GET_CLOCK_COUNTERS): return get_clocks(args);
  case REQUEST(GET_PROCESS_APERTURES_NEW): return get_apertures(args);
  case REQUEST(ALLOC_MEMORY_OF_GPU): return allocate(args);
  case REQUEST(FREE_MEMORY_OF_GPU): return release(args);
  case REQUEST(MAP_MEMORY_TO_GPU): return map(args);
  case REQUEST(UNMAP_MEMORY_FROM_GPU): return unmap(args);
  case REQUEST(AVAILABLE_MEMORY): return get_available_memory(args);
  case REQUEST(SET_XNACK_MODE): return set_xnack(args);
  case REQUEST(CREATE_EVENT): return create_event(args);
  case REQUEST(WAIT_EVENTS): return wait_for_events(args);
  case REQUEST(SET_EVENT): raise_event(*id); return 0;
  case REQUEST(RESET_EVENT): reset_event(*id); return 0;
  case REQUEST(DESTROY_EVENT): destroy_event(*id); return 0;
  case REQUEST(CREATE_QUEUE): return create_queue(args);
  case REQUEST(DESTROY_QUEUE): remove_queue(*id); return 0;
  case PROFILER: return profiler(args);

  // These set up things that only real GPU code needs.
  case REQUEST(ACQUIRE_VM):
  case REQUEST(ALLOC_QUEUE_GWS):
  case REQUEST(GET_TILE_CONFIG):
  case REQUEST(SET_CU_MASK):
  case REQUEST(SET_MEMORY_POLICY):
  case REQUEST(SET_SCRATCH_BACKING_VA):
  case REQUEST(SET_TRAP_HANDLER):
  case REQUEST(SVM):
  case REQUEST(UPDATE_QUEUE):
  case RUNTIME_ENABLE: return 0;
  default: return EINVAL;
  }
}
