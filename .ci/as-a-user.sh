#!/usr/bin/env bash
# Runs the README's `cargo test --workspace` as a user does: in a new clone of HEAD, with the system's
# drivers and compilers. The caller passes on none of the variables that the install scripts set.
set -euo pipefail
repository=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# As Git for Windows does by default. Templates are compiled in, so one CR would change what `gen` writes.
git clone --quiet --config core.autocrlf=true "$repository" "$scratch/quantloom"
cd "$scratch/quantloom"
if git ls-files --eol | grep -E 'w/(crlf|mixed)'; then
  echo "error: core.autocrlf changes the files above" >&2
  exit 1
fi

cargo test --workspace 2>&1 | tee "$scratch/log"
# A user may lack these. This machine has them, and the other run of the tests counts on this one for them.
if grep -E 'NOT RUN: (vulkan|webgpu|(cuda|hip|metal)-host|tenstorrent-qemu|the C launcher):' "$scratch/log"; then
  echo "error: the above should have run" >&2
  exit 1
fi
