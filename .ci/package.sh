#!/usr/bin/env bash
# Packages the workspace and checks what each package holds. With --install, which takes minutes,
# also builds each package, and tries the binary as installed from them and from git.
set -euo pipefail
cd "$(dirname "$0")/.."
repository=$PWD
packages=${CARGO_TARGET_DIR:-$repository/target}/package

rm -f "$packages"/quantloom*.crate
if [ "${1:-}" = --install ]; then cargo package --workspace --locked; else cargo package --workspace --locked --no-verify --allow-dirty --quiet; fi
for package in "$packages"/quantloom*.crate; do
  name=$(basename "$package" .crate)
  for file in LICENSE-APACHE LICENSE-MIT NOTICE; do tar -xOf "$package" "$name/$file" | cmp - "$file"; done
  for key in description license keywords categories rust-version; do
    [ "$(tar -xOf "$package" "$name/Cargo.toml" | grep -c "^$key = ")" = 1 ]
  done
  # What crates.io takes.
  [ "$(stat -c %s "$package")" -lt 10000000 ]
  echo "$name is complete"
done
[ "${1:-}" = --install ] || exit 0

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
try() {
  mkdir "empty-$1"
  (
    cd "empty-$1"
    export QUANTLOOM_CACHE=cache
    "$scratch/$1/bin/quantloom" gen --codec q4_k --out kernels
    "$scratch/$1/bin/quantloom" gen --codec q4_k --out kernels --check
    "$scratch/$1/bin/quantloom" verify --codec q4_0
  )
}

# The unpacked libraries stand in for a registry.
patches=()
for package in "$packages"/quantloom-[a-z]*.crate; do
  name=$(basename "$package" .crate)
  tar -xf "$package"
  patches+=(--config "patch.crates-io.${name%-*}.path='$scratch/$name'")
done
tar -xf "$packages"/quantloom-[0-9]*.crate
cargo install --debug --root packaged --path quantloom-[0-9]* "${patches[@]}"
try packaged

# In a target folder of its own: cargo would take a checkout's older builds for those of the clone.
cargo install --debug --locked --root cloned --target-dir build --git "file://$repository" --rev "$(git -C "$repository" rev-parse HEAD)" quantloom
try cloned
diff -r empty-packaged/kernels empty-cloned/kernels
