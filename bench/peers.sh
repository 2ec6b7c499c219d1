#!/usr/bin/env bash
# Unpacks the distribution's Redis and etcd in build/peers, unless both are on PATH. Installing
# their server packages would start them as services.
set -euo pipefail
cd "$(dirname "$0")/.."

PATH=$PWD/build/peers/usr/bin:$PATH
if command -v redis-server >/dev/null && command -v etcd >/dev/null; then
  exit
fi
scripts/setup with redis-tools # For the libraries that Redis needs.
mkdir -p build/peers
cd build/peers
apt-get download -qq -o APT::Sandbox::User=root etcd-server redis-server redis-tools
for package in *.deb; do
  dpkg-deb --extract "$package" .
  rm "$package"
done
