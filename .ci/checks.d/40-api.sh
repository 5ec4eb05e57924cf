#!/usr/bin/env bash
# Fails if a public package has changed in a way that breaks a program written for a release.
# Each release's API is committed as apidiff's export data, so the check needs no git history.
# With --record NAME TREE, it stores the API of the source tree TREE as release NAME instead.
set -euo pipefail
shopt -s inherit_errexit
[[ ${1-} != --record ]] || tree=$(realpath "${3:?usage: $0 --record NAME TREE}")
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
releases=$PWD/internal/rules/compat/testdata
module=$(go list -m)
export GOOS=linux GOARCH=amd64

if [[ ${1-} == --record ]]; then
	mkdir -p "$releases/$2/api"
	cd "$tree"
	packages=$(go list -f '{{if and .GoFiles (ne .Name "main")}}{{.ImportPath}}{{end}}' ./... | grep -v /internal/)
	for package in $packages; do
		name=${package#"$module/"}
		GOFLAGS=-trimpath apidiff -w "$releases/$2/api/${name//\//-}.export" "$package"
	done
	exit
fi

# This drops the changes that no program outside the module can notice.
visible_changes() {
	# A program cannot name an internal type, so one may replace another in a signature. The rest
	# of the signature must stay the same.
	sed -E "s#$module/internal/[[:alnum:]_/]+\.[[:alnum:]_]+#INTERNAL#g" |
		sed -E '/: changed from (.+) to \1$/d' |
		# A public alias of an internal type can be named, and apidiff does not look inside it.
		# Each release's aliases.go pins the fields and methods of these instead.
		sed -E '/^counters: Pending(Error|Dispatch): changed from INTERNAL to /d' |
		# This unexported type appears only as the argument of a span.Option.
		sed -E '/^span: settings\./d'
}

status=0
for release in "$releases"/*/api; do
	changes=$(
		for baseline in "$release"/*.export; do
			package=$(head -n 1 "$baseline")
			apidiff -incompatible "$baseline" "$package" | sed "s#^- #${package#"$module/"}: #"
		done | visible_changes
	)
	name=$(basename "$(dirname "$release")")
	if [[ -n $changes ]]; then
		printf 'These changes break programs written for release %s:\n%s\n' "$name" "$changes" >&2
		status=1
	else
		[[ ! -e $release/aliases.go ]] || go vet "$release/aliases.go"
		echo "the public packages are compatible with release $name"
	fi
done
exit $status
