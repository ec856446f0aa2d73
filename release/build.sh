#!/usr/bin/env bash
# Builds the release artifacts in dist/. Run it with `make release`; docs/releasing.md lists the variables.
set -euo pipefail
# shellcheck source=release/common.sh
source release/common.sh

revision=$(git rev-parse HEAD)
commit_time=$(git log -1 --format=%ct)
export SOURCE_DATE_EPOCH=$commit_time
export SYFT_CHECK_FOR_APP_UPDATE=false

# get_default_version prints the nearest tag, or the chart's version with the commit if there is no tag.
get_default_version() {
	if [ -n "$(git tag --list 'v[0-9]*' --merged)" ]; then
		git describe --tags --match 'v[0-9]*' --abbrev=12 --dirty
	else
		echo "v$(sed -n 's/^version: //p' "$chart_directory/Chart.yaml")-g$(git describe --always --exclude '*' --abbrev=12 --dirty)"
	fi
}

# validate_version accepts semantic versions without build metadata, because an image tag cannot contain "+".
validate_version() {
	local number='(0|[1-9][0-9]*)'
	local identifier="($number|[0-9]*[A-Za-z-][0-9A-Za-z-]*)"
	local pattern="^v?$number\.$number\.$number(-$identifier(\.$identifier)*)?$"
	if ! [[ $version =~ $pattern ]]; then
		exit_with_error "invalid VERSION \"$version\": expected a semantic version such as v1.2.3 or v1.2.3-rc.1"
	fi
}

# write_sbom SOURCE NAME scans the syft source SOURCE and writes NAME.spdx.json.
write_sbom() {
	syft scan "$1" --source-name cleat --source-version "$version" --output "spdx-json=$output_directory/$2.spdx.json"
}

# build_binary ARCHITECTURE overrides the Go settings that would make the output depend on the caller's environment.
build_binary() {
	local name=cleat-$version-linux-$1
	echo "building $name"
	CGO_ENABLED=0 GOOS=linux GOARCH=$1 GOAMD64=v1 GOARM64=v8.0 GOWORK=off GOFLAGS=-mod=readonly \
		"${GO:-go}" build -tags grpcnotrace -trimpath -buildvcs=false -ldflags "-s -w -X main.version=$version" \
		-o "$output_directory/$name" ./cmd/cleat
	write_sbom "file:$output_directory/$name" "$name"
}

# run_with_emulator ARCHITECTURE COMMAND... runs COMMAND as root, so that it can execute programs of ARCHITECTURE.
# If the host has no binfmt_misc handler for them, one is registered in a private user namespace (Linux 6.7 or later).
run_with_emulator() {
	local machine=${qemu_machines[$1]}
	local namespace_command=()
	shift
	if [ "$machine" != "$(uname -m)" ] && [ ! -e "/proc/sys/fs/binfmt_misc/qemu-$machine" ]; then
		# With the full range of IDs, buildah would not detect the namespace, and would fail to create device nodes in it.
		local id_map=0:0:4294967294
		namespace_command=("$unshare" --map-users="$id_map" --map-groups="$id_map" --pid --fork --kill-child
			--load-interp="$(cat "/usr/lib/binfmt.d/qemu-$machine.conf")")
	fi
	"${sudo[@]}" "${namespace_command[@]}" "$@"
}

# build_image ARCHITECTURE adds an image to the manifest list, or records in omissions why it cannot.
build_image() {
	local architecture=$1
	local variable=BASE_IMAGE_${architecture^^}
	local base_image=${!variable:-${BASE_IMAGE:-$(sed -n 's/^ARG BASE_IMAGE=//p' Dockerfile)}}
	local base_id base_architecture
	echo "building the $architecture image from $base_image"
	# The default store holds the caller's local images, and caches the pulled ones.
	if ! base_id=$("${sudo[@]}" buildah pull --quiet --policy missing --platform "linux/$architecture" -- "$base_image"); then
		omissions+=("the $architecture image: cannot pull $base_image; set BASE_IMAGE or $variable to a local image")
		return
	fi
	# buildah only warns about a base image of another architecture.
	base_architecture=$("${sudo[@]}" buildah inspect --type image --format '{{.OCIv1.Architecture}}' "$base_id")
	if [ "$base_architecture" != "$architecture" ]; then
		omissions+=("the $architecture image: the architecture of $base_image is $base_architecture; set $variable")
		return
	fi
	if ! run_with_emulator "$architecture" true; then
		omissions+=("the $architecture image: cannot emulate $architecture; register QEMU with binfmt_misc, or use Linux 6.7 or later")
		return
	fi
	local base_archive=docker-archive:$temporary_directory/base-$architecture.tar
	"${sudo[@]}" buildah push --quiet "$base_id" "$base_archive"
	base_id=$(run_with_emulator "$architecture" "${buildah[@]}" pull --quiet --platform "linux/$architecture" "$base_archive")

	# The released binary replaces the Dockerfile's build stage.
	local build_context=$temporary_directory/context-$architecture
	local image=$temporary_directory/image-$architecture.tar
	install -D "$output_directory/cleat-$version-linux-$architecture" "$build_context/cleat"
	run_with_emulator "$architecture" "${buildah[@]}" build --pull-never --platform "linux/$architecture" \
		--build-context "build=$build_context" --build-arg "BASE_IMAGE=$base_id" --build-arg "VERSION=$version" \
		--label "org.opencontainers.image.revision=$revision" \
		--label "org.opencontainers.image.created=$(date --utc --date "@$commit_time" +%FT%TZ)" \
		--timestamp "$commit_time" --identity-label=false --manifest "$manifest_list" --iidfile "$image.id" \
		--file Dockerfile "$build_context"
	"${sudo[@]}" "${buildah[@]}" push --quiet "$(cat "$image.id")" "docker-archive:$image"
	write_sbom "docker-archive:$image" "cleat-$version-image-$architecture"
}

chart_directory=deploy/kubernetes/chart
version=${VERSION:-$(get_default_version)}
validate_version
unshare=$(command -v unshare) # sudo resets PATH
manifest_list=localhost/cleat-release
omissions=()

rm -rf "$output_directory"
mkdir "$output_directory"
helm package "$chart_directory" --version "${version#v}" --app-version "$version" --destination "$output_directory"
for architecture in "${architectures[@]}"; do
	build_binary "$architecture"
	build_image "$architecture"
done
if [ ${#omissions[@]} -lt ${#architectures[@]} ]; then
	archive=$output_directory/cleat-$version-image.oci.tar
	"${sudo[@]}" "${buildah[@]}" manifest push --quiet --all "$manifest_list" "oci-archive:$archive:$version"
	"${sudo[@]}" chown "$(id -u):$(id -g)" "$archive"
fi

(cd "$output_directory" && sha256sum cleat-* >SHA256SUMS)
echo "built cleat $version in $output_directory:"
ls -1 "$output_directory"
for omission in "${omissions[@]}"; do
	echo "release: left out $omission" >&2
done
if [ ${#omissions[@]} != 0 ] && [ -n "${REQUIRE_IMAGES:-}" ]; then
	exit_with_error "REQUIRE_IMAGES is set, and ${#omissions[@]} of ${#architectures[@]} images were left out"
fi
