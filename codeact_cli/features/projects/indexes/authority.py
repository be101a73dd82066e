"""The certificate authority with which the gateway ends TLS for an index.

Only sandboxes trust it. It is kept in the cache, since making one would slow every start.
"""

from __future__ import annotations

import datetime
import functools
import ipaddress
import os
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from codeact_cli.core import home

if TYPE_CHECKING:  # These are slow to import, and most sessions fetch nothing.
    import ssl

_BEGIN, _END = "-----BEGIN CERTIFICATE-----", "-----END CERTIFICATE-----\n"
_NAME = "codeact's gateway"


class Authority:
    def __init__(self) -> None:
        """This does blocking I/O."""
        path = home.cache_folder() / "authority.pem"
        self._pem = path.read_text() if path.exists() else ""
        if not self._pem.endswith(_END):
            self._pem = _issue(_NAME, issuer=None)
            descriptor, unfinished = tempfile.mkstemp(dir=path.parent)
            with os.fdopen(descriptor, "w") as file:
                file.write(self._pem)
            os.replace(unfinished, path)
        self.certificate = self._pem[self._pem.index(_BEGIN) :]
        self.context_for = functools.lru_cache(100)(self._context_for)

    def _context_for(self, host: str) -> ssl.SSLContext:
        import ssl

        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.set_alpn_protocols(["http/1.1"])
        with tempfile.NamedTemporaryFile("w") as file:  # ssl reads a key only from a file.
            Path(file.name).write_text(_issue(host, self._pem))
            context.load_cert_chain(file.name)
        return context


def _issue(name: str, issuer: str | None) -> str:
    """Return a new key and its certificate. Without an issuer, they are those of an authority."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    def named(common_name: str) -> x509.Name:
        return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, common_name[:64])])

    key = ec.generate_private_key(ec.SECP256R1())
    signer: Any = serialization.load_pem_private_key(issuer.encode(), None) if issuer else key
    now, is_authority = datetime.datetime.now(datetime.UTC), not issuer
    usage = x509.KeyUsage(True, False, False, False, False, is_authority, False, False, False)
    builder = (
        x509.CertificateBuilder(named(_NAME), named(name), key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - datetime.timedelta(days=30))
        .not_valid_after(now + datetime.timedelta(days=36500 if is_authority else 300))
        .add_extension(x509.BasicConstraints(is_authority, None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
        .add_extension(
            x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), False
        )
    )
    if issuer:
        subjects: list[x509.GeneralName]
        try:  # Behind a proxy, npm checks an address's certificate for the name localhost.
            subjects = [x509.IPAddress(ipaddress.ip_address(name)), x509.DNSName("localhost")]
        except ValueError:
            subjects = [x509.DNSName(name)]
        builder = builder.add_extension(x509.SubjectAlternativeName(subjects), False)
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return (secret + builder.sign(signer, hashes.SHA256()).public_bytes(pem)).decode()
