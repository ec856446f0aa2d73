#!/usr/bin/env bash
# Verifies and runs the artifacts in dist/. Run it with `make test-release`.
set -euo pipefail
# shellcheck source=release/common.sh
source release/common.sh
buildah=("${sudo[@]}" "${buildah[@]}")

# assert_equal DESCRIPTION EXPECTED ACTUAL
assert_equal() {
	if [ "$2" != "$3" ]; then
		exit_with_error "$1: expected \"$2\", found \"$3\""
	fi
	echo "$1: $3"
}

verify_binary() {
	local output
	output=$("qemu-${qemu_machines[$1]}-static" "cleat-$version-linux-$1" version)
	assert_equal "version of the $1 binary" "$version" "$(cut -d ' ' -f 2 <<<"$output")"
}

# verify_image ARCHITECTURE checks the image's metadata and binary. On that architecture it also runs `cleat smoke`.
verify_image() {
	local image container root_directory
	image=$("${buildah[@]}" pull --quiet --platform "linux/$1" "oci-archive:$archive")
	assert_equal "architecture and version label of the $1 image" "$1 $version" "$("${buildah[@]}" inspect --type image \
		--format '{{.OCIv1.Architecture}} {{index .OCIv1.Config.Labels "org.opencontainers.image.version"}}' "$image")"
	container=$("${buildah[@]}" from --pull-never "$image")
	root_directory=$("${buildah[@]}" mount "$container")
	"${sudo[@]}" cmp "cleat-$version-linux-$1" "$root_directory/usr/local/bin/cleat"
	if [ "${qemu_machines[$1]}" = "$(uname -m)" ]; then
		"${buildah[@]}" run --cap-add CAP_SYS_ADMIN --volume /dev:/dev "$container" cleat smoke
	fi
}

if [ ! -e "$output_directory/SHA256SUMS" ]; then
	exit_with_error "$output_directory/SHA256SUMS does not exist: run \`make release\` first"
fi
cd "$output_directory"
sha256sum --check SHA256SUMS

chart=$(helm show chart cleat-*.tgz)
version=$(sed -n 's/^appVersion: //p' <<<"$chart")
assert_equal "version of the chart" "${version#v}" "$(sed -n 's/^version: //p' <<<"$chart")"
for architecture in "${architectures[@]}"; do
	verify_binary "$architecture"
done

archive=cleat-$version-image.oci.tar
if [ ! -e "$archive" ]; then
	exit_with_error "$output_directory/$archive does not exist: \`make release\` left the images out"
fi
for architecture in "${architectures[@]}"; do
	verify_image "$architecture"
done
