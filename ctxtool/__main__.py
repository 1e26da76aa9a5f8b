"""Run ctx as `python -m ctxtool`, as the systemd units do."""

from ctxtool.main import main

main()
