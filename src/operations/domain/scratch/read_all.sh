#!/bin/sh
# Reads every byte of the folders and block devices that it is given. Exits 77 if permissions are all that stops it.
for program in cat find grep wc; do
    command -v "$program" >/dev/null || { echo "The image has no $program"; exit 127; }
done

read_all() {
    for path; do
        if [ -d "$path" ]; then
            find "$path" -path "$path/lost+found" -prune -o -type f -exec cat {} +
        else
            cat "$path"
        fi || echo "cannot read all of $path" >&2
    done
}

exec 3>&1
errors=$({ echo "Read $(read_all "$@" | wc -c) bytes" >&3; } 2>&1)
[ -z "$errors" ] && exit 0
echo "$errors"
echo "$errors" | grep -qv -e 'Permission denied$' -e '^cannot read all of ' && exit 1
echo "$errors" | grep -q 'Permission denied$' && exit 77
exit 1
