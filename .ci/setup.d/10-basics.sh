# The C compiler for the stand-in libraries and the race detector, and the linter.
apt_install gcc libc6-dev git
conda_install "$TOOLS/lint" golangci-lint=2.12.2
ln -sf "$TOOLS/lint/bin/golangci-lint" "$TOOLS/bin/"
