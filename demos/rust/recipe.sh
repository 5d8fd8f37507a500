# shellcheck shell=bash
# What the recipes of Rust programs share.

[[ $GUEST_CC == occlum-gcc ]] || fail "Rust programs are built with window guards only"

# Leaves a crate's programs in the current directory. The standard library is kept with the project's downloads.
install_crate() {
    OCCLUM_CACHE=${OCCLUM_CACHE:-${root:?}/.cache} \
        occlum-cargo install --locked --no-track --root . --target-dir ../target --config profile.release.debug=false "$@"
    mv bin/* .
}
