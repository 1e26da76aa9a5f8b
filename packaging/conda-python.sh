#!/bin/sh
# Install conda-forge's build of a Python version, such as 3.14, and print the interpreter's path.
set -eu
folder=$(readlink -f "$(dirname "$0")/../.venv")/python-$1
exec 9>"$folder.lock"
flock 9
if [ ! -e "$folder/ready" ]; then
  if ! command -v micromamba >/dev/null; then
    echo "Python $1 comes from conda-forge, so install micromamba first." >&2
    exit 69
  fi
  echo "Installing Python $1." >&2
  rm -rf "$folder"
  micromamba create --quiet --yes --prefix "$folder" --channel conda-forge "python=$1" pip >&2
  touch "$folder/ready"
fi
echo "$folder/bin/python"
