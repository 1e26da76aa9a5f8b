# shellcheck shell=sh
# Install the system packages and the virtual environment for ./run's tasks. Run it in the checkout.

BIN=$PWD/.venv/bin

die() {
  printf '%s\n' "$@" >&2
  exit 69
}

has() { command -v "$1" >/dev/null 2>&1; }

as_root() {
  if [ "$(id -u)" -eq 0 ]; then "$@"; else sudo "$@"; fi
}

# The system's own Python comes first: every user can read it, and so can a sandbox.
find_python() {
  for python in /usr/bin/python3 /usr/bin/python3.1[1-9] python3; do
    if "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
      command -v "$python"
      return
    fi
  done
  return 1
}

python_has() { python=$(find_python) && "$python" -c "$1" 2>/dev/null; }
python_headers() {
  python_has 'import os, sysconfig; os.stat(sysconfig.get_path("include") + "/Python.h")'
}

# Each line: a command that succeeds if the need is met, then the Debian, Fedora and Arch packages.
needs() {
  # Ubuntu 22.04's python3 is too old, but it packages 3.11 too.
  debian_python=python3
  if /usr/bin/python3 -c 'import sys; sys.exit(sys.version_info >= (3, 11))' 2>/dev/null; then
    debian_python=python3.11
  fi
  cat <<END
python_has 'import ensurepip'|$debian_python-venv|python3|python
python_headers|$debian_python-dev|python3-devel|python
has cc && test -f /usr/include/stdio.h|build-essential|gcc|gcc
has pkg-config|pkg-config|pkgconf-pkg-config|pkgconf
pkg-config --exists fuse3|libfuse3-dev|fuse3-devel|fuse3
has fusermount3|fuse3|fuse3|fuse3
has bwrap|bubblewrap|bubblewrap|bubblewrap
has git|git|git|git
has rg|ripgrep|ripgrep|ripgrep
has getfattr|attr|attr|attr
END
  [ "$1" != dev ] || cat packaging/test-packages
  [ "$1" != toolchains ] || cat packaging/toolchain-packages
  [ "$1" != packages ] || echo 'has mmdebstrap|mmdebstrap|mmdebstrap|mmdebstrap'
}

install_packages() {
  missing=$(needs "$1" | while IFS='|' read -r check packages; do
    eval "$check" </dev/null >/dev/null 2>&1 || echo "$packages"
  done)
  [ -n "$missing" ] || return 0
  column_of() { echo "$missing" | cut -d'|' -f"$1" | sort -u | tr '\n' ' '; }
  echo "Missing system packages: $(column_of 1)"
  echo "  on Fedora: sudo dnf install $(column_of 2)"
  echo "  on Arch:   sudo pacman -S --needed $(column_of 3)"
  has apt-get || die "Install them, and run this again."
  [ "$(id -u)" -eq 0 ] || has sudo || die "As root, run: apt-get install $(column_of 1)"
  echo "Installing them with apt-get."
  as_root apt-get update -qq
  # shellcheck disable=SC2046
  as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends $(column_of 1) >/dev/null
  # A minimal system lacks this, and without it fusermount3 lets no user unmount.
  [ -e /etc/mtab ] || as_root ln -sfn ../proc/self/mounts /etc/mtab
}

# setup [dev]
setup() {
  kind=${1:-user}
  install_packages "$kind"
  inputs="pyproject.toml constraints.txt setup.py packaging/setup.sh cortexfs/relay.c"
  # shellcheck disable=SC2086
  stamp=$({ echo "$PWD"; cat $inputs; } | cksum)
  for done_for in dev "$kind"; do
    if [ "$(cat ".venv/ready-$done_for" 2>/dev/null)" = "$stamp" ] && [ -x cortexfs/ctxrelay ] &&
      "$BIN/python" -IS -c ''; then
      return 0
    fi
  done
  python=$(find_python) || die "CortexFS needs Python 3.11 or later."
  echo "Installing CortexFS into .venv with $python."
  # A moved checkout, or an upgraded Python, leaves a .venv that cannot be repaired.
  { grep -qsF "$BIN/python" "$BIN/pip" && "$BIN/pip" --version >/dev/null 2>&1; } ||
    "$python" -m venv --clear .venv
  [ "$kind" = dev ] && target='.[dev]' || target=.
  # In the default editable mode, every Python would load a finder, which an installed one does not.
  "$BIN/pip" install --quiet --disable-pip-version-check --use-pep517 \
    --config-settings editable_mode=compat \
    --constraint constraints.txt --editable "$target"
  # Compile now, because a sandbox sees our code read-only and cannot cache bytecode.
  "$BIN/python" -m compileall -q cortexfs ctxtool tsh
  echo "$stamp" >".venv/ready-$kind"
}
