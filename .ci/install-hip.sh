# shellcheck shell=bash
# A whole HIP toolchain, unpacked from Debian sid into a folder to chroot to. Debian 12's own is too old.

export QUANTLOOM_HIP_ROOT="$TOOLS/hip-root"
if [ ! -e "$QUANTLOOM_HIP_ROOT/complete" ]; then
  (
    rm -rf "$QUANTLOOM_HIP_ROOT"
    mkdir -p "$QUANTLOOM_HIP_ROOT"/{apt/lists/partial,apt/archives/partial,tmp,dev,usr/{bin,lib,lib64}}
    cd "$QUANTLOOM_HIP_ROOT" || exit
    ln -s usr/{bin,lib,lib64} .
    touch apt/status dev/null
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] http://deb.debian.org/debian sid main" >apt/sources.list
    sid=(apt-get -qq -o APT::Sandbox::User=root -o "Dir::State=$PWD/apt" -o "Dir::State::status=$PWD/apt/status"
      -o "Dir::Cache=$PWD/apt" -o "Dir::Etc::SourceList=$PWD/apt/sources.list" -o Dir::Etc::SourceParts=-)
    "${sid[@]}" update
    "${sid[@]}" install --yes --download-only --no-install-recommends hipcc cmake ninja-build g++ dash coreutils
    for package in apt/archives/*.deb; do dpkg --fsys-tarfile "$package" | tar --extract --keep-directory-symlink; done
    rm -r apt
    touch complete
  )
fi
