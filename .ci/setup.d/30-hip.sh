# shellcheck shell=bash
# AMD's own HIP and hiprtc, which load and compile without a GPU.
export WAVECOUNT_HIP="$TOOLS/hip"
if [ ! -e "$WAVECOUNT_HIP/lib/libhiprtc.so" ]; then
	conda_install "$WAVECOUNT_HIP" hip-runtime-amd
fi
