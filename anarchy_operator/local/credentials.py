"""The keys, the certificate and the administrator's token of a local control plane."""

import secrets
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


class ControlPlaneKeys:
    """Keys are made afresh for each start, so none expires. The token is kept, and with it a sign-in."""

    def __init__(self, directory: Path) -> None:
        self.certificate = directory / "server.crt"
        self.server_key = directory / "server.key"
        self.signing_key = directory / "service-accounts.key"
        self.token_file = directory / "tokens.csv"
        kept = self.token_file.read_text().partition(",")[0] if self.token_file.exists() else ""
        self.admin_token = kept or secrets.token_urlsafe(32)

    def write(self) -> None:
        _write_key(self.signing_key)
        certificate = _self_signed(_write_key(self.server_key))
        self.certificate.write_bytes(certificate.public_bytes(serialization.Encoding.PEM))
        write_private(self.token_file, f"{self.admin_token},admin,admin,system:masters\n")


def write_private(path: Path, text: str) -> None:
    """In one step, since a server that is starting may be reading the file."""
    draft = path.with_name(f".{path.name}.new")
    draft.touch(mode=0o600)
    draft.write_text(text)
    draft.replace(path)


def _write_key(path: Path) -> ec.EllipticCurvePrivateKey:
    key = ec.generate_private_key(ec.SECP256R1())
    pem = key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.TraditionalOpenSSL,
        serialization.NoEncryption(),
    )
    write_private(path, pem.decode())
    return key


def _self_signed(key: ec.EllipticCurvePrivateKey) -> x509.Certificate:
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "anarchy-local")])
    hosts = [x509.IPAddress(ip_address("127.0.0.1")), x509.DNSName("localhost")]
    now = datetime.now(UTC)
    return (
        x509.CertificateBuilder()
        .subject_name(name)
        .issuer_name(name)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + timedelta(days=365))
        .add_extension(x509.SubjectAlternativeName(hosts), critical=False)
        .sign(key, hashes.SHA256())
    )
