// Blur is the program of docs/tutorial.md. It blurs a large image along its rows, transposes it,
// and does both again, which blurs the columns and turns the image back. It then brightens it.
//
// As it stands, the transpose is slow. Compile with -DTILED for the mended one.
#include <cstdio>
#include <cstdlib>
#include <vector>

constexpr int kSide = 8192, kPixels = kSide * kSide, kFrames = 20;
constexpr int kTile = 32, kRowsAtOnce = 8, kThreads = 256;

// Each thread averages four pixels with their neighbours. A row wraps around at its ends.
__global__ void blur_rows(float4 *to, const float *from) {
  int i = blockIdx.x * blockDim.x + threadIdx.x, row = 4 * i / kSide * kSide, x = 4 * i % kSide;
  float4 p = reinterpret_cast<const float4 *>(from)[i];
  float left = from[row + (x + kSide - 1) % kSide], right = from[row + (x + 4) % kSide];
  auto mean = [](float a, float b, float c) { return 0.25f * (a + c) + 0.5f * b; };
  to[i] = {mean(left, p.x, p.y), mean(p.x, p.y, p.z), mean(p.y, p.z, p.w), mean(p.z, p.w, right)};
}

#ifndef TILED

// The threads of a warp read along a row, and so they write down a column.
__global__ void transpose(float *to, const float *from) {
  int x = blockIdx.x * kTile + threadIdx.x, y = blockIdx.y * kTile + threadIdx.y;
  for (int i = 0; i < kTile; i += kRowsAtOnce) to[x * kSide + y + i] = from[(y + i) * kSide + x];
}

#else

// A block turns its tile in shared memory, so its warps both read and write along rows. The spare
// column puts the elements of a column into different banks.
__global__ void transpose(float *to, const float *from) {
  __shared__ float tile[kTile][kTile + 1];
  int x = blockIdx.x * kTile + threadIdx.x, y = blockIdx.y * kTile + threadIdx.y;
  for (int i = 0; i < kTile; i += kRowsAtOnce) tile[threadIdx.y + i][threadIdx.x] = from[(y + i) * kSide + x];
  __syncthreads();
  x = blockIdx.y * kTile + threadIdx.x, y = blockIdx.x * kTile + threadIdx.y;
  for (int i = 0; i < kTile; i += kRowsAtOnce) to[(y + i) * kSide + x] = tile[threadIdx.x][threadIdx.y + i];
}

#endif

__global__ void brighten(float4 *image) {
  float4 &p = image[blockIdx.x * blockDim.x + threadIdx.x];
  auto lift = [](float v) { return 0.99f * v + 0.01f; };
  p = {lift(p.x), lift(p.y), lift(p.z), lift(p.w)};
}

__global__ void draw(float *image) {
  unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  image[i] = (i * 2654435761u >> 8) / float(1 << 24);
}

static void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  fprintf(stderr, "blur: %s\n", cudaGetErrorString(status));
  exit(1);
}

int main() {
  float *image, *blurred;
  check(cudaMalloc(&image, kPixels * sizeof *image));
  check(cudaMalloc(&blurred, kPixels * sizeof *blurred));
  draw<<<kPixels / kThreads, kThreads>>>(image);
  for (int frame = 0; frame < kFrames; frame++) {
    for (int direction = 0; direction < 2; direction++) {
      blur_rows<<<kPixels / 4 / kThreads, kThreads>>>(reinterpret_cast<float4 *>(blurred), image);
      transpose<<<dim3(kSide / kTile, kSide / kTile), dim3(kTile, kRowsAtOnce)>>>(image, blurred);
    }
    brighten<<<kPixels / 4 / kThreads, kThreads>>>(reinterpret_cast<float4 *>(image));
  }
  check(cudaGetLastError());

  std::vector<float> row(kSide);
  check(cudaMemcpy(row.data(), image, kSide * sizeof *image, cudaMemcpyDeviceToHost));
  double checksum = 0;
  for (int x = 0; x < kSide; x++) checksum += x * double(row[x]);
  printf("checksum %.3f\n", checksum);
}
