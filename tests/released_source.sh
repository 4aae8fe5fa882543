#!/usr/bin/env bash
# Compiles the first release's binary, tests and examples, unchanged, against today's libraries.
# Usage: released_source.sh FOLDER_OF_THE_RELEASE
set -euo pipefail
released=$(realpath "$1")
cd "$(dirname "$0")/.."
export CARGO_TARGET_DIR=$PWD/target/released-source/target
mixed=target/released-source/tree
rm -rf "$mixed"
mkdir -p "$mixed/crates"

# The release's manifests and lock, so that its code gets the dependencies that it was written for.
# Of accelrun's own crates it takes today's, whatever their version.
cp "$released/Cargo.lock" "$mixed"
sed -E "s|path = \"(crates/[^\"]*)\", version = \"[^\"]*\"|path = \"$PWD/\1\"|" "$released/Cargo.toml" >"$mixed/Cargo.toml"
cp -r "$released/crates/accelrun" "$mixed/crates"
for crate in core devices; do
    users=$mixed/crates/$crate-users
    cp -r "$released/crates/accelrun-$crate" "$users"
    rm -r "$users/src"
    sed -i -e "s/^name = \"accelrun-$crate\"/name = \"$crate-users\"/" \
        -e "/^\[dependencies\]/a accelrun-$crate.workspace = true" "$users/Cargo.toml"
done
cargo check --quiet --manifest-path "$mixed/Cargo.toml" --workspace --all-targets
