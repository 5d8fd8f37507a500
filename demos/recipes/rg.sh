# shellcheck shell=bash
# ripgrep from crates.io. For musl it brings jemalloc, which is C with a configure script.
# shellcheck source=demos/rust/recipe.sh
source "${root:?}/demos/rust/recipe.sh"
install_crate ripgrep@15.2.0
