// What the kernels that tests run would compute. The model runs no GPU code, so it knows a kernel
// by its name and does the work in C. Any other kernel does nothing, but is counted like these.
#include "model.h"

#include <elf.h>
#include <string.h>

enum { PAGE = 4096 };

// kernel_name looks a kernel's descriptor up among the symbols of its code object. That is an ELF
// file, whose header is loaded at the start of a page below the descriptor.
static const char *kernel_name(const uint8_t *descriptor) {
  const uint8_t *base = descriptor - (uintptr_t)descriptor % PAGE;
  while (memcmp(base, ELFMAG, SELFMAG)) base -= PAGE;
  const Elf64_Phdr *segment = (void *)(base + ((Elf64_Ehdr *)base)->e_phoff);
  while (segment->p_type != PT_DYNAMIC) segment++;

  const Elf64_Sym *symbols = NULL;
  const char *names = NULL;
  uint32_t count = 0;
  for (const Elf64_Dyn *entry = (void *)(base + segment->p_vaddr); entry->d_tag; entry++) {
    const void *table = base + entry->d_un.d_ptr;
    if (entry->d_tag == DT_SYMTAB) symbols = table;
    if (entry->d_tag == DT_STRTAB) names = table;
    if (entry->d_tag == DT_HASH) count = ((const uint32_t *)table)[1];
  }
  for (uint32_t i = 0; i < count; i++)
    if (base + symbols[i].st_value == descriptor) return names + symbols[i].st_name;
  die("no symbol names the kernel at %p", descriptor);
}

// ROCr has three kernels of its own, which copy and fill memory. They have no code object and no
// name: each has a page to itself, with the code straight after a descriptor of 256 bytes.
static bool is_rocr_kernel(const uint8_t *descriptor) {
  enum { ENTRY_OFFSET_AT = 16 };
  return (uintptr_t)descriptor % PAGE == 0 && *(const int64_t *)(descriptor + ENTRY_OFFSET_AT) == 256;
}

// Their arguments tell the three apart. Only the fill has its number of work-items in the fourth
// word, and ROCr chooses between its two copies by the alignment of the addresses.
static void run_rocr_kernel(const uint64_t *args, uint32_t items) {
  if (args[3] >> 32 == items) {
    for (uint32_t *word = (void *)args[0]; word < (uint32_t *)args[2]; word++) *word = args[3];
    return;
  }
  uint64_t from = args[0], to = args[1], from_end = args[from % 4 == to % 4 ? 8 : 4];
  memmove((void *)to, (void *)from, from_end - from);
}

// This is HIP's kernel for hipMemset.
static void fill(const uint64_t *args) {
  const struct {
    char *start, *pattern;
    uint32_t pattern_elements, element_bytes;
    char *end;
  } *fill = (const void *)args;
  size_t size = fill->pattern_elements * fill->element_bytes;
  for (char *at = fill->start; at < fill->end; at += size) memcpy(at, fill->pattern, size);
}

// combine does the work of a known-answer kernel, which is out = factor * (x + y). A million sums
// take a CPU far too long to repeat at each launch, so it skips them if the last is already right.
static void combine(const uint64_t *args, int out_arg, int x_arg, int y_arg, float factor,
                    uint32_t items) {
  enum { TALLY_ARG = 4 };
  float *out = (void *)args[out_arg];
  const float *x = (void *)args[x_arg], *y = (void *)args[y_arg];
  uint32_t last = items - 1;
  if (out[last] != factor * (x[last] + y[last]))
    for (uint32_t i = 0; i < items; i++) out[i] = factor * (x[i] + y[i]);
  __atomic_add_fetch((uint64_t *)args[TALLY_ARG], 1, __ATOMIC_SEQ_CST);
}

enum outcome run_kernel(const uint8_t *descriptor, const uint64_t *args, uint32_t items) {
  if (is_rocr_kernel(descriptor)) {
    run_rocr_kernel(args, items);
    return FINISHED;
  }
  enum { A, B, C, D }; // the vectors of the known-answer kernels
  const char *name = kernel_name(descriptor);
#define IS(kernel) (!strcmp(name, kernel ".kd"))
  if (IS("fault")) return FAULTED;
  if (IS("await")) return LOAD((uint32_t *)args[0]) ? FINISHED : RUNNING;
  if (IS("post")) STORE((uint32_t *)args[0], 1);
  if (IS("vecadd")) combine(args, C, A, B, 1, items);
  if (IS("scale")) combine(args, D, C, C, 1, items);
  if (IS("add_scale")) combine(args, D, A, B, 2, items);
  if (IS("__amd_rocclr_copyBuffer")) memmove((void *)args[1], (void *)args[0], args[2]);
  if (IS("__amd_rocclr_fillBufferAligned")) fill(args);
  return FINISHED;
}
