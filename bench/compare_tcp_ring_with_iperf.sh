#!/usr/bin/env bash
# Compares the bus bandwidth of the check's TCP ring with what iperf3 carries in both directions at
# once. It runs between two network namespaces, over a veth pair that is first unlimited and then
# limited to 10 and to 1 Gbit/s. It needs root, and a build.
set -euo pipefail
cd "$(dirname "$0")/.."
muster=$PWD/build/bin/muster
if ! command -v iperf3 >/dev/null; then
  scripts/setup unpack iperf3 iperf3
  libraries=("$PWD"/build/unpacked-iperf3/usr/lib/*-linux-*)
  export PATH=$PWD/build/unpacked-iperf3/usr/bin:$PATH LD_LIBRARY_PATH=${libraries[0]}
fi
a=muster-bench-$$-a
b=muster-bench-$$-b
trap 'ip netns delete "$a"; ip netns delete "$b"' EXIT
ip netns add "$a"
ip netns add "$b"
ip -n "$a" link add eth0 type veth peer eth0 netns "$b"
number=0
for namespace in "$a" "$b"; do
  ip -n "$namespace" address add "10.7.0.$((++number))/24" dev eth0
  ip -n "$namespace" link set lo up
  ip -n "$namespace" link set eth0 up
done

field() { python3 -c "import json, sys; r = json.load(sys.stdin); print($1)"; }
check=("$muster" check --backend tcp --nnodes 2 --master-addr 10.7.0.1 --json)

for rate in unlimited 10gbit 1gbit; do
  for namespace in "$a" "$b"; do
    [[ $rate == unlimited ]] ||
      ip netns exec "$namespace" tc qdisc replace dev eth0 root tbf rate "$rate" burst 512k latency 20ms
  done
  exec {server}< <(exec ip netns exec "$a" timeout 60 iperf3 --server --one-off --forceflush)
  read -r -t 10 -u "$server" # Its first line comes once it listens.
  iperf=$(ip netns exec "$b" iperf3 --client 10.7.0.1 --bidir --time 3 --json |
    field 'sum(r["end"]["sum_received" + s]["bits_per_second"] for s in ("", "_bidir_reverse")) / 16e9')
  cat <&"$server" >/dev/null

  ip netns exec "$a" "${check[@]}" >/dev/null 2>&1 &
  ring=$(ip netns exec "$b" "${check[@]}" 2>/dev/null | field 'r["links"][0]["busbw"]')
  wait "$!"
  python3 -c "print(f'$rate: ring {$ring:.3f} GB/s, iperf3 {$iperf:.3f} GB/s, {$ring / $iperf:.0%}')"
done
