#!/usr/bin/env bash
# Installs the client libraries that tests/clients runs. Running it again changes nothing.
#
# They get an environment of their own, since they are large and bound each other's versions.
# The newest releases are taken, as a user would take them. Needs Node.js and npm.
set -euo pipefail

home="${XDG_CACHE_HOME:-$HOME/.cache}/stopwhen-tests/clients"
packages=(
    anthropic instructor langchain langchain-anthropic langchain-openai litellm openai
    openai-agents "pydantic-ai-slim[anthropic,openai]"
)
node_packages=(ai @ai-sdk/anthropic @ai-sdk/openai zod)

if [[ "$(cat "$home/built" 2>/dev/null)" == "${packages[*]} ${node_packages[*]}" ]]; then
    exit 0
fi

"${PYTHON:-python3}" -m venv "$home"
"$home/bin/pip" install --quiet "${packages[@]}"
npm install --prefix "$home" --no-package-lock --no-audit --no-fund --silent "${node_packages[@]}"

echo "${packages[*]} ${node_packages[*]}" >"$home/built"
