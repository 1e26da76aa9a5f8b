"""The certificate authority of one sandbox that has secrets. Its key is never written anywhere."""

import datetime
import warnings
from contextlib import suppress
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import pkcs12
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from cortexfs.abi.hosts import Destination

_PEM = serialization.Encoding.PEM
_LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")
_USAGES = (
    *("digital_signature", "content_commitment", "key_encipherment", "data_encipherment"),
    *("key_agreement", "key_cert_sign", "crl_sign", "encipher_only", "decipher_only"),
)


class HostCertificate(NamedTuple):
    """What the secret proxy shows a client in place of a host's own, both as PEM."""

    certificate: str
    key: str


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _usage(*allowed: str) -> x509.KeyUsage:
    return x509.KeyUsage(**{name: name in allowed for name in _USAGES})


def _alternative_name(host: str) -> x509.GeneralName:
    address = Destination(host).address
    return x509.IPAddress(address) if address else x509.DNSName(host)


class SandboxAuthority:
    """Signs a certificate for each host of a secret. Only its own sandbox trusts it."""

    def __init__(self, name: str = "CortexFS sandbox") -> None:
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = _name(name)
        self._hosts: dict[str, HostCertificate] = {}
        builder = self._builder(self._name, self._key)
        builder = builder.add_extension(x509.BasicConstraints(True, 0), critical=True)
        builder = builder.add_extension(_usage("key_cert_sign", "crl_sign"), critical=True)
        self.pem = builder.sign(self._key, hashes.SHA256()).public_bytes(_PEM).decode()

    def _builder(self, name: x509.Name, key: ec.EllipticCurvePrivateKey) -> x509.CertificateBuilder:
        now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
        serial, public = x509.random_serial_number(), key.public_key()
        builder = x509.CertificateBuilder(
            self._name, name, public, serial, now - day, now + 365 * day
        )
        # Python 3.13 refuses a certificate without these two.
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        builder = builder.add_extension(issuer, critical=False)
        return builder.add_extension(x509.SubjectKeyIdentifier.from_public_key(public), False)

    def certificate_for(self, destination: Destination) -> HostCertificate:
        if (host := destination.host) not in self._hosts:
            key = ec.generate_private_key(ec.SECP256R1())
            names = dict.fromkeys([host, *_LOOPBACK_NAMES] if destination.is_loopback else [host])
            builder = self._builder(_name(host[:64]), key)
            for extension, is_critical in (
                (x509.SubjectAlternativeName(map(_alternative_name, names)), False),
                (x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), False),
                (x509.BasicConstraints(False, None), True),
                (_usage("digital_signature"), True),
            ):
                builder = builder.add_extension(extension, is_critical)
            plain = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
            self._hosts[host] = HostCertificate(
                builder.sign(self._key, hashes.SHA256()).public_bytes(_PEM).decode(),
                key.private_bytes(_PEM, *plain).decode(),
            )
        return self._hosts[host]


def java_trust_store(certificates: list[str]) -> bytes:
    """Return the certificates in the only form that a JVM takes, without those that are invalid."""
    entries = []
    # Some old authorities have a negative serial number, of which the parser warns.
    with warnings.catch_warnings(action="ignore"):
        for number, text in enumerate(certificates):
            with suppress(ValueError):
                parsed = x509.load_pem_x509_certificate(text.encode())
                entries.append(pkcs12.PKCS12Certificate(parsed, b"%d" % number))
    return pkcs12.serialize_java_truststore(entries, serialization.NoEncryption())
