#!/bin/sh
# count.sh FILE N: writes the N most frequent words of FILE to top.txt.
set -eu
export LC_ALL=C

words=$(wc -w < "$1")
tr -cs '[:alpha:]' '\n' < "$1" | tr '[:upper:]' '[:lower:]' | sort | uniq -c | sort -k1,1nr -k2 | head -n "$2" > top.txt
echo "$1 has $words words"
