# shellcheck shell=sh
# run the benchmarks; arguments select some by name
setup dev
PYTHONPATH=tests exec "$BIN/python" -m bench "$@"
