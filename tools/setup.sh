#!/usr/bin/env bash
# Installs the system packages that are missing, or says which they are.
#   tools/setup.sh build     what compiles the project
#   tools/setup.sh browser   what the report's test opens its page in
set -euo pipefail

python=${PYTHON:-python3}
debian_prefix=/usr/lib/llvm-22
llvm_prefix=${LLVM_PREFIX:-$debian_prefix}
missing=()

fail() {
  printf '%s\n' "$@" >&2
  exit 1
}

has() { command -v "$1" >/dev/null; }

find_missing_for_build() {
  "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null ||
    fail "error: '$python' is not Python 3.11 or later. Install one, then: make PYTHON=python3.11"
  "$python" -c 'import ensurepip' 2>/dev/null || missing+=(python3-venv)
  [[ -f $("$python" -c 'import sysconfig; print(sysconfig.get_path("include"))')/Python.h ]] ||
    missing+=(python3-dev)
  has "${CXX:-c++}" || missing+=(g++)

  if [[ $llvm_prefix != "$debian_prefix" ]]; then
    [[ -f $llvm_prefix/lib/cmake/mlir/MLIRConfig.cmake ]] ||
      fail "error: LLVM_PREFIX=$llvm_prefix has no lib/cmake/mlir/MLIRConfig.cmake"
    return
  fi
  [[ -f $llvm_prefix/lib/cmake/mlir/MLIRConfig.cmake ]] || missing+=(libmlir-22-dev)
  [[ -x $llvm_prefix/bin/mlir-tblgen ]] || missing+=(mlir-22-tools)
  [[ -f $llvm_prefix/lib/libLLVMSupport.a ]] || missing+=(llvm-22-dev)
  [[ -f /usr/include/zlib.h ]] || missing+=(zlib1g-dev)
  [[ -f /usr/include/zstd.h ]] || missing+=(libzstd-dev)
}

install_missing() {
  local as_root=(env)
  if ((EUID != 0)); then
    as_root=(sudo env)
    [[ -t 0 ]] || as_root=(sudo --non-interactive env)
  fi
  has apt-get && has "${as_root[0]}" || return 1
  echo "Installing ${missing[*]}"
  # One unreachable source fails the update, though the others may well do.
  "${as_root[@]}" apt-get update -qq || true
  "${as_root[@]}" DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq --yes --no-install-recommends "${missing[@]}" >/dev/null
}

case ${1:-} in
  build) find_missing_for_build ;;
  browser) has chromium || missing+=(chromium) ;;
  *) fail "usage: $0 build|browser" ;;
esac

((${#missing[@]} == 0)) || install_missing ||
  fail "error: some system packages are missing. On Debian 12 or later, run" \
    "  sudo apt-get update && sudo apt-get install ${missing[*]}" \
    "For other systems, see docs/install.md."
