#cloud-config
# Starts a muster store on a new machine. Put the tarball from `scripts/package` where the machine
# can download it, and fill in `url` and `sha256` below. Then copy /etc/muster/token to the nodes.
# The token is created on the machine, and not given here, because any process can read user data.
runcmd:
  - |
    set -eu
    url='URL-OF-THE-TARBALL'
    sha256='ITS-SHA256'
    curl --fail --location --retry 5 --max-time 300 --output /run/muster.tar.gz "$url"
    echo "$sha256  /run/muster.tar.gz" | sha256sum --check
    tar -xzf /run/muster.tar.gz -C /usr/local --strip-components=1 --no-overwrite-dir
    XDG_CONFIG_HOME=/etc /usr/local/bin/muster token >/dev/null
    systemctl enable --now muster
