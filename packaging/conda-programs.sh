#!/bin/sh
# Install conda-forge's builds of gh, glab, uv and git for the tests, and print their folder.
set -eu
packages='gh=2.102.0 glab=1.91.0 uv=0.12.21 git=2.56.0'
folder=$(readlink -f "$(dirname "$0")/../.venv")/conda-programs
exec 9>"$folder.lock"
flock 9
if [ "$(cat "$folder/ready" 2>/dev/null)" != "$packages" ]; then
  if ! command -v micromamba >/dev/null; then
    echo "gh, glab, uv and a new git come from conda-forge, so install micromamba first." >&2
    exit 69
  fi
  echo "Installing $packages." >&2
  rm -rf "$folder"
  # shellcheck disable=SC2086
  micromamba create --quiet --yes --prefix "$folder" --channel conda-forge $packages >&2
  echo "$packages" >"$folder/ready"
fi
echo "$folder/bin"
