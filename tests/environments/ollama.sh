#!/usr/bin/env bash
# Installs the Ollama that the tests marked `ollama` start: conda-forge's CPU build. It needs
# micromamba, or CONDA set to mamba or conda. Running it again changes nothing.
set -euo pipefail

home="${XDG_CACHE_HOME:-$HOME/.cache}/stopwhen-tests/ollama"
package="ollama=0.24.0=cpu*"

if [[ "$(cat "$home/built" 2>/dev/null)" != "$package" ]]; then
    "${CONDA:-micromamba}" create --yes --quiet --prefix "$home" --channel conda-forge "$package"
    echo "$package" >"$home/built"
fi
