# shellcheck shell=bash
# AMD's own HIP and hiprtc, which load and compile without a GPU, and run on the model of one. The
# C++ compiler reads HSA's headers, and the model includes one of Linux's.
apt_install g++ linux-libc-dev
export WAVECOUNT_HIP="$TOOLS/hip"
if [ ! -e "$WAVECOUNT_HIP/lib/libhiprtc.so" ]; then
	conda_install "$WAVECOUNT_HIP" hip-runtime-amd
fi
