# shellcheck shell=bash
# record-files.sh sources this with the release's source tree as its argument. It builds the
# release's own programs and stand-ins in $bin, and leaves $here naming this folder.
set -euo pipefail
tree=$(realpath "${1:?give the source tree of the release}")
here=$(realpath "$(dirname "${BASH_SOURCE[0]}")")
bin=$(mktemp -d -t bin.XXXX)
trap 'rm -rf "$bin"' EXIT
cd "$tree"

export GOFLAGS='-trimpath -buildvcs=false'
go build -o "$bin/" ./cmd/wavecount ./cmd/vecadd-repro
go build -o "$bin/libwavecount.so" -buildmode=c-shared ./cmd/libwavecount
go build -o "$bin/writer" "$here/writer.go"
go test -c -o "$bin/examples.test" ./bench/examples

cc() { command cc -std=gnu11 -pthread -O1 -DROCM=70 "$@"; }
shared() { cc -shared -fPIC -Wl,-Bsymbolic "$@"; }
rocm_library() {
	shared -Wl,-soname,"$1.$2" -o "$bin/lib/$1.$2" "${@:3}" -L"$bin/lib" -Wl,-rpath,"$bin/lib" -ldl
	ln -s "$1.$2" "$bin/lib/$1"
}
mkdir "$bin/lib"
rocm=internal/rocmtest/standin
rocm_library libhsa-runtime64.so 1 $rocm/machine.c
rocm_library libamdhip64.so 7 $rocm/hip.c $rocm/hip_stream.c -lhsa-runtime64
rocm_library libhiprtc.so 7 $rocm/hiprtc.c -lhsa-runtime64
rocm_library librocprofiler-sdk.so 1 $rocm/sdk*.c -lhsa-runtime64
cc -o "$bin/hip-program" -I$rocm cmd/wavecount/testdata/stat/program.c -L"$bin/lib" -Wl,-rpath,"$bin/lib" -lamdhip64
shared -o "$bin/libstandin.so" internal/cudatest/testdata/{cuda,cupti}.c
cc -o "$bin/cuda-program" cmd/wavecount/testdata/stat/cuda_standin.c "$bin/libstandin.so" -ldl
shared -o "$bin/libgpu.so" internal/ncclplugin/testdata/gpu.c
cc -o "$bin/nccl-host" -Icmd/libwavecount internal/ncclplugin/testdata/host.c "$bin/libgpu.so" -ldl

# These are the files that AMD's kernel driver shows for one GPU.
put() { install -D /dev/stdin "$bin/sysroot/$1"; }
put dev/kfd </dev/null
printf 'CapEff:\t0000004000000000\n' | put proc/self/status
printf 'cpu_cores_count 64\nsimd_count 0\n' | put sys/class/kfd/kfd/topology/nodes/0/properties
printf 'cpu_cores_count 0\nsimd_count 416\nunique_id %d\n' 0x5eed000000000001 | put sys/class/kfd/kfd/topology/nodes/1/properties
echo auto | put sys/class/drm/renderD128/device/power_dpm_force_performance_level

export PATH=$bin:$PATH
on_rocm() { ROCM_PATH=$bin WAVECOUNT_ROCM_SYSROOT=$bin/sysroot STANDIN_GPUS=gfx90a "$@"; }
on_cuda() { WAVECOUNT_CUDA_LIB=$bin/libstandin.so WAVECOUNT_CUPTI_LIB=$bin/libstandin.so "$@"; }
on_nccl() { WAVECOUNT_CUDA_LIB=$bin/libgpu.so HOST_MEETING=$(mktemp -u -p "$bin") "$@"; }
