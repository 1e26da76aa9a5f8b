"""The names of network rules."""

import pytest

from cortexfs.abi.errors import CtxError
from cortexfs.abi.policy import excess, parse_right
from cortexfs.abi.secret_vocabulary import public_url
from cortexfs.network.dial import is_public


def right(name):
    return parse_right(f"network:{name}", "connect")


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        ("default", "default"),
        ("Example.ORG.", "example.org"),
        ("a-b.example.org:0443", "a-b.example.org:443"),
        ("xn--bcher-kva.example", "xn--bcher-kva.example"),
        ("localhost:5432", "localhost:5432"),
        ("[0:0::1]:80", "[::1]:80"),
        ("[::ffff:127.0.0.1]", "127.0.0.1"),
    ],
)
def test_a_host_has_one_spelling(typed, name):
    assert right(typed).name == right(name).name == name


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("https://example.org/simple", "no scheme or path"),
        ("*.example.org", "no patterns"),
        ("bücher.example", "xn--"),
        ("example.org:0", "not a port"),
        ("example.org:65536", "not a port"),
        *((name, "not a host") for name in ("", "::1", "[example]", "a..b", "-a.b", "a@b", "a\0b")),
        *((name, "not a host") for name in ("2130706433", "0x7f.1", "127.1", "017.0.0.1")),
        ("[fe80::1%eth0]", "not a host"),
        ("a." * 130 + "org", "not a host"),
    ],
)
def test_anything_else_is_refused_with_its_cause(typed, cause):
    with pytest.raises(CtxError, match=cause):
        right(typed)


@pytest.mark.parametrize(
    ("parent", "child", "within"),
    [
        ("default", "a.org:22", True),
        ("a.org", "a.org:443", True),
        ("a.org", "a.org:80", True),
        ("a.org", "a.org:8080", False),
        ("a.org", "a.org:8443", False),
        ("a.org", "b.a.org", False),
        ("a.org:443", "a.org", False),
        ("a.org", "default", False),
        ("default:80", "default", False),
    ],
)
def test_a_childs_rule_must_be_within_its_parents(parent, child, within):
    assert (not excess([right(child)], frozenset([right(parent)]))) == within


def test_only_addresses_on_the_internet_are_public():
    private = """127.0.0.2 0.0.0.0 10.1.2.3 172.16.0.1 192.168.1.1 169.254.1.1 100.64.0.1 224.0.0.1
        :: ::1 fe80::1 fec0::1 fd00::1 ff02::1 ::ffff:10.0.0.1
        ::10.0.0.1 64:ff9b::a00:1 2002:a00:1::"""
    assert list(filter(is_public, private.split())) == []
    assert all(map(is_public, ["93.184.215.14", "2606:2800::1", "64:ff9b::5db8:d70e"]))


@pytest.mark.parametrize(
    ("url", "public"),
    [
        ("https://me:pass/@index.test/simple", "https://index.test/simple"),
        ("https://me:pass@index.test:81/@scope/", "https://index.test:81/@scope/"),
        ("http://[::1]/@scope/", "http://[::1]/@scope/"),
    ],
)
def test_a_url_loses_its_password_and_keeps_an_npm_scope(url, public):
    assert public_url(url) == public
