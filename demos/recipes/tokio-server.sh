# shellcheck shell=bash
# shellcheck source=demos/rust/recipe.sh
source "${root:?}/demos/rust/recipe.sh"
install_crate --path "$root/demos/rust/server"
