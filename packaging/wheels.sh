#!/bin/sh
# wheels.sh FOLDER PYTHON...: build the wheels that install CortexFS with no compiler.
# Ours suits every Python. pyfuse3 publishes none, so it gets one for each PYTHON, with libfuse in it.
# They need the version of glibc that built them, at most. Run this in the checkout.
set -eu
umask 022
wheels=$1
shift
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export PIP_DISABLE_PIP_VERSION_CHECK=1

"$1" -m venv "$scratch/tools"
"$scratch/tools/bin/pip" install --quiet auditwheel patchelf
# Build from a copy, because setuptools would reuse a stale build/ in the source.
mkdir "$scratch/source"
cp -RL pyproject.toml setup.py README.md LICENSE cortexfs ctxtool tsh "$scratch/source"
"$1" -m pip wheel --quiet --no-deps --wheel-dir "$scratch/built" "$scratch/source"
for python in "$@"; do
  echo "Building pyfuse3 for $("$python" --version)."
  "$python" -m pip wheel --quiet --no-deps --constraint constraints.txt \
    --wheel-dir "$scratch/built" pyfuse3
done
for wheel in "$scratch"/built/*.whl; do
  PATH=$scratch/tools/bin:$PATH auditwheel repair --wheel-dir "$scratch/wheels" "$wheel" \
    2>"$scratch/log" || { cat "$scratch/log" >&2 && exit 1; }
done

# Fail here, and not on a user's machine, if another dependency has no wheel.
for python in "$@"; do
  "$python" -m pip install --quiet --dry-run --ignore-installed --only-binary :all: \
    --find-links "$scratch/wheels" "$scratch"/wheels/cortexfs-*.whl
done

cp /usr/share/common-licenses/LGPL-2.1 "$scratch/wheels/LICENSE.libfuse"
cat >"$scratch/wheels/NOTICE" <<END
The pyfuse3 wheels contain an unchanged libfuse $(pkg-config --modversion fuse3) as a shared library, under the GNU LGPL
in LICENSE.libfuse. Its source is the package $(dpkg-query -Wf '${source:Package} ${source:Version}' libfuse3-dev) of $(sed -n 's/^PRETTY_NAME="\(.*\)"/\1/p' /etc/os-release).
END
mkdir -p "$wheels"
rm -f "$wheels"/cortexfs-*.whl "$wheels"/pyfuse3-*.whl
cp "$scratch"/wheels/* "$wheels"
