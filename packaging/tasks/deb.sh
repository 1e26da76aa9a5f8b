# shellcheck shell=sh
# build dist/cortexfs_VERSION_ARCH.deb, for this machine's Python
setup
has dpkg-deb || die "A .deb is built on Debian or Ubuntu."

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
sh packaging/stage.sh "$stage/root"
install -Dm644 LICENSE "$stage/root/usr/share/doc/cortexfs/copyright"
install -Dm644 cortexfs/data/apparmor/cortexfs-bwrap -t "$stage/root/usr/share/cortexfs/apparmor"
install -Dm755 packaging/deb/postinst packaging/deb/prerm packaging/deb/postrm -t "$stage/root/DEBIAN"

version=$("$BIN/python" -c 'import cortexfs; print(cortexfs.__version__)')
minor=$(/usr/bin/python3 -c 'import sys; print(sys.version_info[1])')
arch=$(dpkg --print-architecture)
libfuse=$(dpkg-query -Wf '${Depends}' libfuse3-dev | grep -o 'libfuse3-[0-9a-z]*' | head -1)
libc=$(dpkg-query -Wf '${Version}' "libc6:$arch" | cut -d- -f1)
cat >"$stage/root/DEBIAN/control" <<END
Package: cortexfs
Version: $version
Architecture: $arch
Maintainer: The CortexFS authors
Section: devel
Priority: optional
Installed-Size: $(du -sk "$stage/root" | cut -f1)
Depends: python3 (>= 3.$minor~), python3 (<< 3.$((minor + 1))), libc6 (>= $libc), $libfuse, fuse3, bubblewrap (>= 0.8), git, ripgrep
Recommends: systemd, ca-certificates
Description: models, agents and tools as executable files under /ctx
 CortexFS mounts AI models, sandboxed agents and their tools as files that
 work in pipes. Start it with: systemctl enable --now cortexfs.service
END
mkdir -p dist
dpkg-deb --root-owner-group -Zgzip --build "$stage/root" "dist/cortexfs_${version}_$arch.deb"
