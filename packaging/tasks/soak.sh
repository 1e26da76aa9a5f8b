# shellcheck shell=sh
# as root, run a workload under kills and a full disk, then fuzz; takes [SECONDS [SECONDS_PER_PARSER]]
setup dev
export PYTHONPATH=tests
[ "${1:-300}" = 0 ] || "$BIN/python" -m soak.chaos "${1:-300}"
[ "${2:-120}" != 0 ] || exit 0

"$BIN/pip" install --quiet --disable-pip-version-check atheris
mkdir -p build/fuzz
for target in $("$BIN/python" -c 'from soak.targets import TARGETS; print(*TARGETS)'); do
  echo "fuzzing $target"
  "$BIN/python" -m soak.fuzz "$target" -max_total_time="${2:-120}" -artifact_prefix=build/fuzz/ \
    -max_len=400 -timeout=10 -verbosity=0 -print_final_stats=1 2>build/fuzz/log ||
    die "$(grep -v ^INFO build/fuzz/log | tail -40)" "Keep that input as a test."
  grep executed_units build/fuzz/log
done
