#!/usr/bin/env bash
# A browser for the tests of `port play`. Any Chromium or Chrome on the PATH will do.
#
#   browser.sh find      print its path, or fail
#   browser.sh install   get Debian's headless Chromium if there is none
set -euo pipefail

find_browser() {
    for name in chromium-headless-shell chromium google-chrome chromium-browser; do
        command -v "$name" && return
    done
}

install_debian() {
    local install=(apt-get install -y --no-install-recommends chromium-headless-shell)
    if [[ $(id -u) == 0 ]] && command -v apt-get >/dev/null; then
        apt-get update -qq && DEBIAN_FRONTEND=noninteractive "${install[@]}" -qq >/dev/null && return
    fi
    echo "There is no Chromium, so port play's page cannot be tested. On Debian, run: sudo ${install[*]}" >&2
}

case ${1:-} in
find)
    find_browser
    ;;
install)
    find_browser >/dev/null || install_debian
    ;;
*)
    echo "usage: $0 find | install" >&2
    exit 2
    ;;
esac
