# shellcheck shell=bash
# apidiff compares the public packages with those of each release. It is not a tool in go.mod,
# where its dependencies would join the module graph of everyone who imports us.
apidiff_version=v0.0.0-20261211212107-2c960c75c82f
if [[ $(go version -m "$TOOLS/bin/apidiff" 2>/dev/null) != *"$(go env GOVERSION)"*"$apidiff_version"* ]]; then
	GOBIN=$TOOLS/bin go install "golang.org/x/exp/cmd/apidiff@$apidiff_version"
fi
