# shellcheck shell=bash
# What bash does without other programs: functions, arithmetic, arrays, and expansions of strings.

collatz_steps() {
    local number=$1
    for ((steps = 0; number != 1; steps++)); do
        ((number = number % 2 ? 3 * number + 1 : number / 2))
    done
}

declare -A files_by_kind
kinds=(c h txt tar.gz md)
longest=0
for ((index = 1; index <= 3000; index++)); do
    collatz_steps "$index"
    if ((steps > longest)); then longest=$steps; fi
    for kind in "${kinds[@]}"; do
        path=/home/user/project-$((index % 17))/file_$index.$kind
        name=${path##*/}
        case ${name/_/-} in
        file-*[05].*) files_by_kind[${name#*.}]+=x ;;
        *) last=${name^^} ;;
        esac
    done
done
echo "$longest ${#files_by_kind[tar.gz]} $last"
