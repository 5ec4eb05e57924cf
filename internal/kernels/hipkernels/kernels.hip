// The known-answer kernels. Each grid covers the vectors exactly.

#define KERNEL(name)                                                                     \
  extern "C" __global__ void name(const float *a, const float *b, float *c, float *d,    \
                                  unsigned long long *tally)

// item returns this work-item's index. The first also counts the launch.
static __device__ unsigned item(unsigned long long *tally) {
  unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i == 0) atomicAdd_system(tally, 1ull);
  return i;
}

KERNEL(vecadd) {
  unsigned i = item(tally);
  c[i] = a[i] + b[i];
}

KERNEL(scale) {
  unsigned i = item(tally);
  d[i] = 2 * c[i];
}

KERNEL(add_scale) {
  unsigned i = item(tally);
  d[i] = 2 * (a[i] + b[i]);
}

KERNEL(fault) {
  ((volatile float *)4096)[item(tally) % 64] = 1;
}
