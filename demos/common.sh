# shellcheck shell=bash
# What the demos share. The variables that move the tools are those of test/support/tools.py, and OCCLUM_DEMOS, the
# directory for the demos' instances.

root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
programs=$(realpath -m "${OCCLUM_PROGRAMS:-$root/build/programs}")
occlum=$(realpath -m "${OCCLUM:-$root/build/bin/occlum}")
OCCLUM_VERIFY=$(realpath -ms "${OCCLUM_VERIFY:-$root/build/bin/occlum-verify}")
PATH=$(dirname "$occlum"):$(realpath -m "${OCCLUM_TOOLCHAIN:-$root/build/toolchain}")/bin:$PATH
export OCCLUM_VERIFY

fail() {
    echo "FAILED: $*" >&2
    exit 1
}

heading() {
    if [[ -t 1 ]]; then printf '\n\e[1m%s\e[0m\n' "$*"; else printf '\n== %s\n' "$*"; fi
}

# Prints a command as one would type it. The line goes to the demo's own output, even if the command's is redirected.
exec {narration}>&1
announce() {
    local word line='$'
    for word in "$@"; do
        word=${word/#"$root"\//}
        if [[ $word =~ ^[[:alnum:]_./=:,+-]+$ ]]; then line+=" $word"; else line+=" ${word@Q}"; fi
    done
    echo "$line" >&"$narration"
}

show() {
    announce "$@"
    "$@"
}

# Sets the kind of guards that a demo uses, from its argument.
guards=window
guard_flags=()
choose_guards() {
    guards=${1:-window}
    [[ $guards == window || $guards == mpx ]] || fail "the guards must be window or mpx, not $guards"
    # shellcheck disable=SC2034 # the demos use it
    [[ $guards == window ]] || guard_flags=("--guards=$guards")
}

# Enters the instance of the demo $1. It is made on first use, and kept so that nothing is verified twice.
enter_instance() {
    local directory=${OCCLUM_DEMOS:-$root/build/demos}/$1
    [[ $guards == window ]] || directory+=-$guards
    [[ -e $directory/Occlum.json ]] || show occlum new "$directory"
    cd "$directory" || exit
}

# Copies guarded third-party programs to image/bin.
add_programs() {
    local name variant=${guards/window/guarded}
    for name in "$@"; do
        [[ -x $programs/$variant/$name ]] || fail "$name is not built; run \`make programs\`"
        cp "$programs/$variant/$name" image/bin/
    done
}

# Lays guarded third-party packages over the image. Times are kept, so that a later build need not read the files.
add_trees() {
    local name
    for name in "$@"; do
        [[ -d $programs/guarded/$name ]] || fail "$name is not built; run \`make build/programs/guarded/$name\`"
        cp -R --update --preserve=mode,timestamps "$programs/guarded/$name/." image/
    done
}

# Adds BusyBox, and a link to it for each of its commands.
add_busybox() {
    add_programs busybox
    local link
    while read -r link; do
        [[ -d image${link%/*} ]] || mkdir -p "image${link%/*}"
        [[ -L image$link ]] || ln -s /bin/busybox "image$link"
    done <"$programs/guarded/busybox-tree/busybox.links"
}
