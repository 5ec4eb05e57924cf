// Steady loads for the tests of the sensors. Each line of input is "KIND SECONDS", where the kind is
// copy, matmul, fp32, fp64 or chain.
// After each load the program prints the joules that it took, which it reads from NVML by itself.
// Between a load's launches there are no gaps, so a whole GPU's activity is that
// of one launch.

#include <cublas_v2.h>
#include <cuda_bf16.h>
#include <dlfcn.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>

constexpr size_t kSide = 8192, kCopied = size_t{1} << 26;

static void check(int status, const char *what) {
  if (status == 0) return;
  fprintf(stderr, "%s failed with %d\n", what, status);
  exit(1);
}

// Random numbers make the tensor cores draw far more power than zeros do.
__global__ void fill(__nv_bfloat16 *numbers) {
  unsigned i = blockIdx.x * blockDim.x + threadIdx.x, hash = i * 2654435761u;
  hash = (hash ^ hash >> 15) * 2246822519u;
  numbers[i] = __float2bfloat16((hash >> 8) / float(1 << 23) - 1);
}

__global__ void copy(const float4 *from, float4 *to) {
  size_t i = blockIdx.x * size_t{blockDim.x} + threadIdx.x;
  to[i] = from[i];
}

// With several sums and many warps this fills its type's pipe. With one sum and a warp for each
// scheduler, every instruction waits for the one before it, and the pipe is mostly idle.
template <int kSums, typename Real> __global__ void multiply(Real *numbers) {
  Real sums[kSums], factor = numbers[0], total = 0;
  for (int k = 0; k < kSums; k++) sums[k] = k + threadIdx.x;
#pragma unroll 32
  for (int i = 0; i < 1 << 18; i++)
    for (Real &sum : sums) sum = fma(sum, factor, factor);
  for (Real sum : sums) total += sum;
  numbers[1 + threadIdx.x] = total;
}

// joules waits until NVML's total has taken in all that has run, and returns it.
static double joules() {
  static void *nvml = dlopen("libnvidia-ml.so.1", RTLD_NOW);
  char address[32];
  void *gpu;
  unsigned long long millijoules;
  check(!nvml, "loading NVML");
  check(((int (*)())dlsym(nvml, "nvmlInit_v2"))(), "starting NVML");
  check(cudaDeviceGetPCIBusId(address, sizeof address, 0), "finding the GPU");
  check(((int (*)(const char *, void **))dlsym(nvml, "nvmlDeviceGetHandleByPciBusId_v2"))(address, &gpu), "finding its sensors");
  usleep(110000);
  check(((int (*)(void *, unsigned long long *))dlsym(nvml, "nvmlDeviceGetTotalEnergyConsumption"))(gpu, &millijoules), "reading its energy");
  return millijoules / 1000.0;
}

int main() {
  float4 *from, *to;
  __nv_bfloat16 *factors, *product;
  cublasHandle_t blas;
  int processors;
  check(cudaDeviceGetAttribute(&processors, cudaDevAttrMultiProcessorCount, 0), "finding the GPU's size");
  check(cudaMalloc(&from, kCopied * sizeof *from) || cudaMalloc(&to, kCopied * sizeof *to), "allocating");
  check(cudaMalloc(&factors, 2 * kSide * kSide * sizeof *factors) || cudaMalloc(&product, kSide * kSide * sizeof *product), "allocating");
  check(cublasCreate(&blas), "starting cuBLAS");
  fill<<<2 * kSide * kSide / 256, 256>>>(factors);

  char kind[16];
  for (double seconds; scanf("%15s %lf", kind, &seconds) == 2;) {
    const float one = 1, zero = 0;
    double before = joules();
    auto end = std::chrono::steady_clock::now() + std::chrono::duration<double>(seconds);
    do {
      for (int i = 0; i < (seconds > 0 ? 20 : 1); i++) {
        if (strcmp(kind, "copy") == 0) copy<<<kCopied / 256, 256>>>(from, to);
        if (strcmp(kind, "fp32") == 0) multiply<4><<<processors, 512>>>(reinterpret_cast<float *>(to));
        if (strcmp(kind, "fp64") == 0) multiply<4><<<processors, 512>>>(reinterpret_cast<double *>(to));
        if (strcmp(kind, "chain") == 0) multiply<1><<<processors, 128>>>(reinterpret_cast<float *>(to));
        if (strcmp(kind, "matmul") != 0) continue;
        check(cublasGemmEx(blas, CUBLAS_OP_T, CUBLAS_OP_N, kSide, kSide, kSide, &one, factors, CUDA_R_16BF, kSide, factors + kSide * kSide,
                           CUDA_R_16BF, kSide, &zero, product, CUDA_R_16BF, kSide, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT),
              "multiplying");
      }
      check(cudaDeviceSynchronize(), kind);
    } while (std::chrono::steady_clock::now() < end);
    printf("%.3f\n", joules() - before);
    fflush(stdout);
  }
}
