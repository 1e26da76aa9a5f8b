# shellcheck shell=sh
# run the linters and all tests; --real-model runs the llama.cpp tests; other arguments go to pytest
setup dev
sh packaging/npm.sh reference >/dev/null
case " $* " in *" --toolchains "*) install_packages toolchains ;; esac
case " $* " in *" --packages "*) install_packages packages ;; esac
if [ $# -eq 0 ]; then
  "$BIN/ruff" check .
  "$BIN/ruff" format --check .
  "$BIN/mypy"
  "$BIN/lint-imports" --no-logo
  shellcheck -x run .ci/run packaging/*.sh packaging/tasks/*.sh packaging/deb/p* tests/harness/*.sh
  # The tests mostly wait on other processes, so use one more worker than there are cores.
  set -- --dist loadfile --numprocesses "$(($(nproc) > 7 ? 8 : $(nproc) + 1))"
fi
exec "$BIN/pytest" "$@"
