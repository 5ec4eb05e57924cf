# NVIDIA's headers, and CUPTI's host library, which needs no GPU. That of 13.2
# crashes where there is no NVIDIA driver, so only its headers are used.
cuda_toolkit() {
	conda_install "$TOOLS/cuda-$1" "cuda-version=$1" cuda-cupti cuda-cupti-dev \
		cuda-cudart-dev cuda-driver-dev cuda-crt-dev_linux-64 cuda-nvml-dev "${@:2}"
}
cuda_toolkit 12.6
cuda_toolkit 12.8
cuda_toolkit 12.9
cuda_toolkit 13.1 cuda-nvtx-dev
cuda_toolkit 13.2
export WAVECOUNT_TEST_CUDA=$TOOLS/cuda-13.1/targets/x86_64-linux:$TOOLS/cuda-12.9/targets/x86_64-linux
WAVECOUNT_TEST_CUDA+=:$TOOLS/cuda-12.8/targets/x86_64-linux:$TOOLS/cuda-12.6/targets/x86_64-linux
export WAVECOUNT_TEST_CUDA_HEADERS=$TOOLS/cuda-13.2/targets/x86_64-linux

# PAPI, for the test of the comparison in bench/papi.
apt_install libpapi-dev
