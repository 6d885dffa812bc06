#!/usr/bin/env bash
# Gradescope runs this once, when it builds the autograder's image.
set -euo pipefail
root=${AUTOGRADER:-/autograder}

# The image's own Python is too old for Ares, so uv provides a newer one.
if ! command -v uv > /dev/null; then
    apt-get update
    apt-get install -y python3-pip libseccomp2
    python3 -m pip install uv
fi
uv venv --python 3.11 "$root/venv"
# Add the packages that the assignment needs to the end of this line.
uv pip install --python "$root/venv" "$root/source/ares-kernel[pytest]"
