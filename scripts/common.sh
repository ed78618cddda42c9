# shellcheck shell=bash
# What the scripts share. Source it from the repository's root.

# A need is PACKAGE:PROBE. A probe is a command, pc=PKG_CONFIG_MODULE, h=HEADER, py=PYTHON_MODULE or deb=PACKAGE.
build_needs=(gcc:cc libc6-dev:h=stdio.h g++:c++ cmake:cmake ninja-build:ninja pkg-config:pkg-config
    libhwloc-dev:pc=hwloc libcjson-dev:pc=libcjson libdlpack-dev:h=dlpack/dlpack.h)
# shellcheck disable=SC2034 # the scripts use these
{
    test_needs=("${build_needs[@]}" libcmocka-dev:pc=cmocka python3:python3 libsimde-dev:deb=libsimde-dev
        libopenblas-dev:pc=openblas libdnnl-dev:h=oneapi/dnnl/dnnl_version.h libopenmpi-dev:mpicc openmpi-bin:mpirun
        doxygen:doxygen locales:deb=locales)
    sanitizer_needs=("${test_needs[@]}" clang:clang libomp-dev:deb=libomp-dev libclang-rt-dev:deb=libclang-rt-dev)
}

is_present() {
    case $1 in
    pc=*) pkg-config --exists "${1#pc=}" ;;
    h=*) cc -E -x c - <<<"#include <${1#h=}>" ;;
    py=*) python3 -c "import ${1#py=}" ;;
    deb=*) dpkg-query -W -f '${Status}' "${1#deb=}" | grep 'ok installed' ;;
    *) command -v "$1" ;;
    esac >/dev/null 2>&1
}

# install_missing NEED...
install_missing() {
    local need missing=() as_root=()
    for need in "$@"; do
        is_present "${need#*:}" || missing+=("${need%%:*}")
    done
    ((${#missing[@]})) || return 0
    ((EUID == 0)) || as_root=(sudo)
    if ! is_present apt-get || { ((EUID != 0)) && ! is_present sudo; }; then
        echo "Please install these packages, as Debian names them, and run this again: ${missing[*]}" >&2
        return 1
    fi
    echo "Installing with apt-get: ${missing[*]}" >&2
    # Scripts that run side by side take turns.
    flock scripts "${as_root[@]}" apt-get update -qq
    flock scripts "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq -o DPkg::Lock::Timeout=300 --no-install-recommends "${missing[@]}" >&2
}

# python_environment FOLDER REQUIREMENTS_FILE
python_environment() {
    cmp -s "$2" "$1/installed.txt" && return
    install_missing python3:python3 python3-venv:py=ensurepip
    echo "Installing with pip into $1: $(grep -v '^#' "$2" | xargs)" >&2
    python3 -m venv "$1"
    "$1/bin/python" -m pip install --quiet --disable-pip-version-check -r "$2"
    cp "$2" "$1/installed.txt"
}

# build PRESET [CMAKE_OPTION...], into build/PRESET. CI's slow cuda kernels must not outlive it there.
build() {
    cmake -UINFEROP_CUDA_UNTUNED --preset "$@"
    cmake --build "build/$1"
}

# run_tests PRESET [CTEST_OPTION...]
run_tests() {
    ctest --test-dir "build/$1" --output-on-failure --no-tests=error --parallel "$(nproc)" "${@:2}"
}
