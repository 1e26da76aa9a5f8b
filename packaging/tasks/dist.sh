# shellcheck shell=sh
# build a release in dist/: the .deb, and wheels for each PYTHON given (default: 3.11 to 3.14)
setup
has dpkg-deb || die "A release is built on Debian or Ubuntu."
if [ $# -eq 0 ]; then
  for version in 3.11 3.12 3.13 3.14; do
    python=$(sh packaging/conda-python.sh $version)
    set -- "$@" "$python"
  done
fi
sh packaging/wheels.sh dist/wheels "$@"
./run deb
(cd dist && sha256sum ./*.deb wheels/*.whl >SHA256SUMS)
ls dist dist/wheels
