#!/usr/bin/env bash
# Installs the LiteLLM proxy that the tests marked `litellm` start. It pins much that it needs, so
# it gets an environment of its own. Running it again changes nothing.
set -euo pipefail

home="${XDG_CACHE_HOME:-$HOME/.cache}/stopwhen-tests/litellm"
package="litellm[proxy]==1.108.22"

if [[ "$(cat "$home/built" 2>/dev/null)" != "$package" ]]; then
    "${PYTHON:-python3}" -m venv --clear "$home"
    "$home/bin/pip" install --quiet "$package"
    echo "$package" >"$home/built"
fi
