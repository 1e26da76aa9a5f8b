# shellcheck shell=sh
# only install the system packages and .venv (`setup dev` adds what the tests need)
setup "$@"
echo "Ready. To get ctx on PATH: export PATH=\"\$PATH:$BIN\""
