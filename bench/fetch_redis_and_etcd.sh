#!/usr/bin/env bash
# Unpacks the distribution's Redis and etcd under build/, unless both are on PATH. They are not
# installed, because that would start them as services.
set -euo pipefail
cd "$(dirname "$0")/.."

if ! command -v redis-server >/dev/null || ! command -v etcd >/dev/null; then
  scripts/setup unpack peers etcd-server redis-server redis-tools
fi
