#cloud-config
# Starts a muster store on a new cloud machine. Put the executable that `scripts/build` made where
# the machine can fetch it, and fill in the two values under `runcmd`.
write_files:
  - path: /etc/systemd/system/muster.service
    content: |
      [Unit]
      Description=muster store
      After=network-online.target
      Wants=network-online.target

      [Service]
      ExecStart=/usr/local/bin/muster serve
      DynamicUser=yes
      LimitNOFILE=1048576
      Restart=on-failure
      # Bad usage, which trying again would not cure.
      RestartPreventExitStatus=2
      RestartSec=1

      [Install]
      WantedBy=multi-user.target
runcmd:
  - |
    set -eu
    url='URL-OF-THE-EXECUTABLE'
    sha256='ITS-SHA256'
    curl --fail --location --retry 5 --max-time 300 --output /run/muster.download "$url"
    echo "$sha256  /run/muster.download" | sha256sum --check
    install -m 755 /run/muster.download /usr/local/bin/muster
    systemctl enable --now muster
