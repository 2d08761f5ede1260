# Completion of kiln for bash. The commands, options and choices come from the program's own help.
_kiln() {
    local kiln=${1/#\~\//$HOME/} word=$2 previous=$3 command=${COMP_WORDS[1]} help argument words=
    [[ $previous == = ]] && previous=${COMP_WORDS[COMP_CWORD - 2]}
    if ((COMP_CWORD == 1)); then
        words="$("$kiln" --help | sed -nE 's/^  ([a-z]+) .*/\1/p') --help --version"
    elif help=$("$kiln" "$command" --help 2>/dev/null); then
        # What the help calls the previous word's value, if that word is an option that takes one.
        [[ $previous =~ ^-[-a-z0-9]+$ ]] &&
            argument=$(sed -nE "s/^ +(-., )?$previous(, --[^ ]+)? ([^ -][^ ]*) .*/\3/p" <<<"$help")
        case $previous:${argument-} in
        --device:?*) words="auto $("$kiln" devices | awk '$2 != "absent:" { print $1 }')" ;;
        --model:?* | -m:?*) words=$(_kiln_models "$kiln") ;;
        *:*\|*) words=$(tr '|' '\n' <<<"$argument" | grep -v '[[:upper:]]') ;;
        *:?*) words=$(_kiln_listed "$previous" <<<"$help") ;;
        *)
            if [[ $word == -* ]]; then
                words=$(sed -nE 's/^ +(-., )?(--?[a-z0-9-]+).*/\2/p' <<<"$help")
            elif [[ $help =~ ^Usage:\ kiln\ [a-z]+\ (MODEL|SOURCE) ]]; then
                words=$(_kiln_models "$kiln")
            elif ((COMP_CWORD == 2)); then
                words=$(sed -nE 's/^  ([a-z]+)  .*/\1/p' <<<"$help")
            fi
            ;;
        esac
    fi
    mapfile -t COMPREPLY < <(compgen -W "$words" -- "$word")
}

# The choices that end an option's line of help, as in ": png (the default), jpg or webp".
_kiln_listed() {
    sed -nE "s/ \([^)]*\)//g; s/^ +(-., )?$1[, ].*: (([a-z0-9]+, )+[a-z0-9]+) or ([a-z0-9]+)$/\2 \4/p" | tr -d ,
}

# Names are offered only where no file matches; bash offers files when nothing else is.
_kiln_models() {
    compgen -f -- "${COMP_WORDS[COMP_CWORD]}" >/dev/null && [[ ${COMP_WORDS[1]} != pull ]] && return
    "$1" pull --list | cut -d ' ' -f 1
}

complete -o default -F _kiln kiln
