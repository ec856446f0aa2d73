# Settings and functions that build.sh and verify.sh share. Source it from the repository root.
# shellcheck shell=bash disable=SC2034 # the scripts that source this file read its variables

architectures=(amd64 arm64)
declare -A qemu_machines=([amd64]=x86_64 [arm64]=aarch64)
output_directory=$PWD/dist

sudo=()
if [ "$(id -u)" != 0 ]; then
	sudo=(sudo --preserve-env)
fi

temporary_directory=$(mktemp -d)
trap '"${sudo[@]}" rm -rf --one-file-system "$temporary_directory"' EXIT

# This buildah command has an empty, temporary store. It uses vfs because overlayfs cannot rename a directory of a lower
# layer inside a user namespace, which makes dpkg fail.
buildah=(buildah --storage-driver vfs --root "$temporary_directory/store" --runroot "$temporary_directory/run")
# Chroot isolation needs no container runtime.
export BUILDAH_ISOLATION=chroot

exit_with_error() {
	echo "release: $*" >&2
	exit 1
}
