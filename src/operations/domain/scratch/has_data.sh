#!/bin/sh
# Exits 78 if one of the paths before `--` is empty: a folder with no byte in any file, or a device with only zeros.
# What may not be read counts as data. The arguments after `--` are left for a script that follows.
for program in find head tr wc; do
    command -v "$program" >/dev/null || { echo "The image has no $program"; exit 127; }
done

first_data() {
    if [ -d "$1" ]; then
        find "$1" -path "$1/lost+found" -prune -o -type f -size +0 -print
    else
        tr -d '\000' <"$1"
    fi
}

while [ "$1" != -- ]; do
    [ "$(first_data "$1" 2>&1 | head -c 1 | wc -c)" -gt 0 ] || { echo "$1 is empty"; exit 78; }
    shift
done
shift
