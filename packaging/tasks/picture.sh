# shellcheck shell=sh
# record docs/run.svg, the picture of a private copy
setup dev
picture=$(PYTHONPATH=tests "$BIN/python" packaging/picture.py)
printf '%s\n' "$picture" >docs/run.svg
