"""Makes TLS certificates with openssl."""


def issue_certificate(host, folder, name, *options):
    """Writes NAME.crt and NAME.key in `folder`, and returns the flags of muster that name them."""
    key, certificate = folder / f"{name}.key", folder / f"{name}.crt"
    curve = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    files = ["-subj", f"/CN={name}", "-keyout", key, "-out", certificate]
    host.run("openssl", "req", "-x509", *curve, *files, *options)
    return ["--tls-cert", certificate, "--tls-key", key]
