# shellcheck shell=sh
# mount, show a short live tour with the debug models, and leave the mount up
setup

if [ -t 0 ] && [ "$(id -u)" -ne 0 ] && [ ! -e /ctx ] && [ -z "${CTX_ROOT:-}" ] && has sudo &&
  ! "$BIN/ctx" status >/dev/null 2>&1; then
  printf 'Make /ctx for you, with sudo? Otherwise the mount is ~/ctx. [Y/n] '
  read -r answer || answer=n
  case $answer in
  '' | [Yy]*) sudo install -d -o "$(id -u)" -g "$(id -g)" /ctx || true ;;
  esac
fi

PATH=$PATH:$BIN
ctx() { "$BIN/ctx" "$@"; }
ctx up
root=$(ctx root)
# Quote the root for the shell, because the commands below go through eval.
at=$("$BIN/python" -c 'import shlex, sys; print(shlex.quote(sys.argv[1]))' "$root")

note() { printf '\n# %s\n' "$1"; }
show() {
  printf '$ %s\n' "$1"
  eval "$1" 2>&1 </dev/null
}

demo=$(mktemp -d)
agent=tour-$$
trap 'rm -rf "$demo"; ctx agent rm "$agent" 2>/dev/null || true' EXIT
cd "$demo" || exit
echo "The deadline is Friday." >notes.txt

note "This tour uses two debug models, which need no key. They are not AI:"
echo "# debug/echo repeats your prompt, and debug/tool makes the tool calls that you spell out."
show "ls $at"
note "A model is an executable file, and works in a pipe."
show "echo 'from standard input' | $at/model/debug/echo 'A prompt, and then:'"
note "An agent is one too. This copy of reviewer really reads a file, in a real sandbox."
show "ctx agent new $agent --from reviewer --model debug/tool"
show "$at/agent/$agent --temp 'fs.read {\"path\": \"notes.txt\"}'"
note "What its policy does not allow is refused, with the line that would allow it."
show "$at/agent/$agent --temp 'shell.exec {\"cmd\": \"rm notes.txt\"}'"

cat <<END

CortexFS is up at $root, and stays up until \`ctx down\`. Next:

  export PATH="\$PATH:$BIN"
  ctx provider add lab --driver openai-chat --base-url http://127.0.0.1:8080/v1
  git diff | $at/model/main "write a commit message"
  $at/agent/coder "read the README and say what this project is"
  ctx agent history coder; cat $at/agent/coder.d/policy
END
