#!/usr/bin/env bash
# Artemis checks out the test repository into the working directory, and the student's repository into assignment/.
set -euo pipefail
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

mkdir -p test-reports

# Students may see the build log, and the summary can quote a hidden test, so only a refusal is printed.
status=0
ares grade --tests grading --submissions assignment --single --output "$work/output" > "$work/log" 2>&1 || status=$?
if [ "$status" -gt 1 ]; then
    cat "$work/log"
    exit "$status"
fi
cp "$work/output/students/assignment/results.xml" test-reports/results.xml
