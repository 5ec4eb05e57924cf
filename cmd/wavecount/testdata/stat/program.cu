// A CUDA program that knows nothing of wavecount: program LAUNCHES [reset|kill].
// It prints a checksum, and on standard error how long the launches took.
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <thread>
#include <vector>

#define CUDA(call)                                                \
  if (cudaError_t error = (call)) {                               \
    fprintf(stderr, "%s: %s\n", #call, cudaGetErrorName(error));  \
    exit(99);                                                     \
  }

constexpr int items = 1 << 16, block = 256; // 2,048 warps

__global__ void fill(float *x) { x[blockIdx.x * blockDim.x + threadIdx.x] = threadIdx.x; }

template <typename T> __global__ void add(T *x, T y) { x[blockIdx.x * blockDim.x + threadIdx.x] += y; }

int main(int argc, char **argv) {
  int launches = atoi(argv[1]);
  const char *ending = argc > 2 ? argv[2] : "";
  float *x;
  CUDA(cudaMalloc(&x, items * sizeof *x));
  fill<<<items / block, block>>>(x);
  add<<<items / block, block>>>(x, 1.0f);
  CUDA(cudaDeviceSynchronize());

  auto began = std::chrono::steady_clock::now();
  for (int i = 0; i < launches; i++) add<<<items / block, block>>>(x, 1.0f);
  CUDA(cudaDeviceSynchronize());
  fprintf(stderr, "loop %.4f s\n", std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count());

  std::vector<float> host(items);
  CUDA(cudaMemcpy(host.data(), x, items * sizeof *x, cudaMemcpyDeviceToHost));
  double sum = 0;
  for (float value : host) sum += value;
  printf("checksum %.0f\n", sum);
  fflush(stdout);

  if (!strcmp(ending, "reset")) CUDA(cudaDeviceReset());
  if (!strcmp(ending, "kill")) {
    // A program that has run for a while, and synchronizes now and then.
    std::this_thread::sleep_for(std::chrono::seconds(2));
    CUDA(cudaDeviceSynchronize());
    raise(SIGKILL);
  }
}
