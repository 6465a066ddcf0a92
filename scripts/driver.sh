#!/usr/bin/env bash
# Vulkan drivers for a machine without a GPU. A real GPU, or a driver chosen in the environment, is never overridden.
#
#   driver.sh install         get Debian's lavapipe if there is no adapter, and conda-forge's if micromamba exists
#   driver.sh run COMMAND...  run on conda-forge's lavapipe, which is faster and has matrix units, if it applies
#   driver.sh overrides       succeed if it applies
#
# PYTHON names an interpreter in which worldport is installed.
set -euo pipefail

prefix=$(cd "$(dirname "$0")/.." && pwd)/.lavapipe
manifest=$prefix/share/vulkan/icd.d/lvp_icd.$(uname -m).json

adapter_kinds() {
    "${PYTHON:-python3}" -c 'from port.gpu import list_adapters; print(*(a.hardware.kind for a in list_adapters()), sep="\n")'
}

needs_cpu_driver() {
    [[ $(uname) == Linux && -z ${VK_DRIVER_FILES:-}${VK_ICD_FILENAMES:-} ]] || return 1
    kinds=$(adapter_kinds) || exit 2
    ! grep -qvxE 'cpu|' <<<"$kinds"
}

install_debian() {
    local install=(apt-get install -y --no-install-recommends mesa-vulkan-drivers libvulkan1)
    if [[ $(id -u) == 0 ]] && command -v apt-get >/dev/null; then
        apt-get update -qq
        DEBIAN_FRONTEND=noninteractive "${install[@]}" -qq
    else
        echo "There is no Vulkan driver. On Debian or Ubuntu, run: sudo ${install[*]}" >&2
    fi
}

install_conda_forge() {
    [[ ! -f $manifest ]] && command -v micromamba >/dev/null || return 0
    micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge 'mesa-lavapipe=26.2' ||
        echo "Could not fetch conda-forge's lavapipe, so the matrix kernels cannot be tested here." >&2
}

overrides() {
    [[ -f $manifest ]] && needs_cpu_driver
}

case ${1:-} in
install)
    needs_cpu_driver || exit 0
    [[ -n $kinds ]] || install_debian
    install_conda_forge
    ;;
run)
    if overrides; then
        export VK_DRIVER_FILES=$manifest VK_ICD_FILENAMES=$manifest # the second is for older loaders
    fi
    exec "${@:2}"
    ;;
overrides)
    overrides
    ;;
*)
    echo "usage: $0 install | run COMMAND... | overrides" >&2
    exit 2
    ;;
esac
