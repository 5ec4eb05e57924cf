# NVIDIA's headers and CUPTI's host library, which needs no GPU, for the oldest
# and the newest major release that the driver supports.
WAVECOUNT_TEST_CUDA=
for release in 13.1 12.9; do
	prefix=$TOOLS/cuda-$release
	if [ ! -e "$prefix/targets/x86_64-linux/include/cupti.h" ]; then
		conda_install "$prefix" "cuda-version=$release" cuda-cupti cuda-cupti-dev \
			cuda-cudart-dev cuda-driver-dev cuda-crt-dev_linux-64
	fi
	WAVECOUNT_TEST_CUDA=${WAVECOUNT_TEST_CUDA:+$WAVECOUNT_TEST_CUDA:}$prefix/targets/x86_64-linux
done
export WAVECOUNT_TEST_CUDA

# PAPI, for the test of the comparison in bench/papi.
[ -e /usr/include/papi.h ] || apt_install libpapi-dev
