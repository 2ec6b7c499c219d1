#!/bin/sh
# What an administrator does on a new machine, in a folder with the packages.
# tests/deploy/test_install_in_vm.py runs it.
trap 'journalctl --no-pager --unit muster' EXIT

expect_exit() {
  code=0
  (shift && "$@") || code=$?
  [ "$code" = "$1" ]
}

# A download that does not match its checksum is not installed.
sed 's/\.tar\.gz.$/.tar.gz.bad'"'/" first-boot.sh >tampered.sh
for tarball in ./*.tar.gz; do echo >"$tarball.bad"; done
expect_exit 1 sh tampered.sh
[ ! -e /usr/local/bin/muster ]

sh first-boot.sh
# systemctl returned only once the store said that it was ready.
curl --fail http://127.0.0.1:29400/healthz
[ "$(stat -c %u "/proc/$(systemctl show --value -p MainPID muster)")" -gt 0 ]
[ "$(stat -c %a /etc/muster/token)" = 600 ]
expect_exit 6 muster list
muster set kept yes --token-file /etc/muster/token
muster check --addr 127.0.0.1 --size 64K --token-file /etc/muster/token

systemctl kill --signal KILL muster
[ "$(muster get kept --timeout 60 --token-file /etc/muster/token)" = yes ]
[ "$(systemctl show --value -p NRestarts muster)" = 1 ]

# Neither a hang-up nor quick failures keep it down.
for signal in HUP KILL KILL KILL KILL KILL KILL; do
  before=$(systemctl show --value -p MainPID muster)
  kill -s "$signal" "$before"
  tries=0
  until [ "$(systemctl show --value -p MainPID muster)" -gt "$before" ]; do
    tries=$((tries + 1))
    [ "$tries" -lt 600 ]
    sleep 0.1
  done
done
[ "$(muster get kept --timeout 60 --token-file /etc/muster/token)" = yes ]
muster env --job llama --token-file /etc/muster/token | grep -Ex 'export MASTER_PORT=294(0[1-9]|[1-9][0-9])'

# From the tarball to the .deb, which starts nothing by itself.
systemctl disable --now muster
[ "$(systemctl show --value -p Result muster)" = success ]
rm /usr/local/bin/muster /usr/local/lib/systemd/system/muster.service
hash -r
dpkg --install ./*.deb
expect_exit 3 systemctl is-active muster
muster check --size 64K
systemctl enable --now muster
[ "$(muster get kept --timeout 60 --token-file /etc/muster/token)" = yes ]
systemctl disable --now muster
dpkg --purge muster
[ ! -e /usr/bin/muster ]
echo all went well
