# shellcheck shell=bash
# PAPI's own summary script, which must be able to read our region files.
command -v papi_hl_output_writer >/dev/null || apt_install papi-tools
