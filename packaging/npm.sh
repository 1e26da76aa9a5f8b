#!/bin/sh
# Install the third-party programs that the tests run, and print their node_modules folder.
set -eu
case ${1:-} in
reference)
  packages='@modelcontextprotocol/server-everything@2026.8.31
    @modelcontextprotocol/server-filesystem@2026.8.31 @modelcontextprotocol/inspector-cli@1.0.5
    npm@10.9.2'
  ;;
harnesses)
  packages='@anthropic-ai/claude-code@2.1.358 @openai/codex@0.177.3 @google/gemini-cli@0.72.0
    opencode-ai@1.19.5 @earendil-works/pi-coding-agent@0.74.2'
  ;;
*)
  echo "usage: $0 reference|harnesses" >&2
  exit 2
  ;;
esac

folder=$(readlink -f "$(dirname "$0")/../.venv")/npm/$1
mkdir -p "$folder"
exec 9>"$folder.lock"
flock 9
if [ "$(cat "$folder/ready" 2>/dev/null)" != "$packages" ]; then
  echo "Installing the $1 packages from npm." >&2
  # shellcheck disable=SC2086
  npm install --prefix "$folder" --no-package-lock --no-save --ignore-scripts --no-audit \
    --no-fund --loglevel error $packages >&2
  echo "$packages" >"$folder/ready"
fi
echo "$folder/node_modules"
