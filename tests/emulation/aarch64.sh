# shellcheck shell=bash
# The cross build. Source it from the repository's root, after scripts/common.sh.

# unpack_arm64_packages FOLDER PACKAGE...
# apt gets package lists of its own, so that the system need not know of the architecture.
unpack_arm64_packages() {
    local folder=$1 scratch package
    [[ -f $folder/packages.txt && $(<"$folder/packages.txt") == "${*:2}" ]] && return
    echo "Unpacking for arm64 into $folder: ${*:2}" >&2
    mkdir -p "$folder"/apt/{lists/partial,cache}
    scratch=$(realpath "$folder/apt")
    local apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User="$(id -un)"
        -o Dir::State::Lists="$scratch/lists" -o Dir::State::Status=/dev/null -o Dir::Cache="$scratch/cache")
    "${apt[@]}" update
    (cd "$scratch" && "${apt[@]}" download "${@:2}")
    for package in "$scratch"/*.deb; do
        dpkg-deb --extract "$package" "$folder"
    done
    rm -r "$scratch"
    echo "${*:2}" >"$folder/packages.txt"
}

# configure_aarch64 [CMAKE_OPTION...], in build/aarch64
configure_aarch64() {
    install_missing gcc-aarch64-linux-gnu:aarch64-linux-gnu-gcc libc6-dev-arm64-cross:deb=libc6-dev-arm64-cross \
        qemu-user:qemu-aarch64
    unpack_arm64_packages build/aarch64-packages libcjson1 libcjson-dev libcmocka0 libcmocka-dev
    cmake --preset minimal -B build/aarch64 --toolchain "$PWD/cmake/toolchains/aarch64-linux-gnu.cmake" \
        --log-level=WARNING "$@"
}
