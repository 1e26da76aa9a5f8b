# shellcheck shell=sh
# set up llama.cpp and a model that needs no key, and try it; an argument names the model
setup

checkout=$PWD
prepare() { "$BIN/python" "$checkout/packaging/local/prepare.py" "$@"; }
ctx() { "$BIN/ctx" "$@"; }

# Resolve a relative path from the user's directory, not from the checkout.
cd "${OLDPWD:-.}" || exit
case ${1:-} in -h | --help) prepare --help; exit ;; esac
prepared=$(prepare "$@")
gguf=$(printf '%s\n' "$prepared" | sed -n 1p)
server=$(printf '%s\n' "$prepared" | sed -n 2p)

ctx up
root=$(ctx root)
# Each file gets a provider of its own, so that a second run changes no existing provider.
name=local count=1
while [ -e "$root/model/$name" ] && [ "$(cat "$root/model/$name/.d/gguf")" != "$gguf" ]; do
  count=$((count + 1))
  name=local-$count
done
[ -e "$root/model/$name" ] || ctx provider add "$name" --gguf "$gguf" --server "$server"
for folder in "$root/model/$name"/*.d; do model=$name/$(basename "$folder" .d); done

demo=$(mktemp -d)
agent=coder
trap 'rm -rf "$demo"; [ "$agent" = coder ] || ctx agent rm "$agent" >/dev/null' EXIT
if [ "$(readlink -f "$root/model/main")" != "$root/model/$model" ]; then
  echo "model/main stays as it is. To change it: ln -sfn $model $root/model/main"
  agent=local-$$
  ctx agent new "$agent" --from coder --model "$model" >/dev/null
fi

cd "$demo" || exit
echo "The deadline is 14 March." >notes.txt
task="read /workspace/notes.txt and tell me the deadline"
printf '\n# notes.txt says: %s On a CPU the answer may take a minute.\n' "$(cat notes.txt)"
printf '$ %s "%s"\n' "$root/agent/$agent" "$task"
"$root/agent/$agent" -n -v --temp "$task"

cat <<END

$model starts when it is called, and stops after five idle minutes. Next:

  export PATH="\$PATH:$BIN"
  $root/model/$model "what is a symbolic link?"
  ctx usage
END
