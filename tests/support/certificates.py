"""A test authority, and a certificate of it for mutual TLS."""

import subprocess


def _make_certificate(folder, name, key, certificate, *options):
    command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    command += ["-days", "30", "-subj", f"/CN={name}", "-keyout", key, "-out", certificate, *options]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)


def make(folder, *extensions):
    """Writes the files, and gives the environment variables that name them."""
    folder.mkdir(parents=True, exist_ok=True)
    _make_certificate(folder, "test-ca", "ca.key", "ca.crt", "-addext", "keyUsage=critical,keyCertSign")
    signed = ["-CA", "ca.crt", "-CAkey", "ca.key", "-addext", "basicConstraints=critical,CA:FALSE"]
    signed += [word for extension in extensions for word in ("-addext", extension)]
    _make_certificate(folder, "everflow", "tls.key", "tls.crt", *signed)
    names = {"EVERFLOW_TLS_CA": "ca.crt", "EVERFLOW_TLS_CERT": "tls.crt", "EVERFLOW_TLS_KEY": "tls.key"}
    return {variable: str(folder / name) for variable, name in names.items()}
