"""URLs, and that no password gets from one into anything that is shown."""

import logging
import random
import socket
import sys
import traceback
from urllib.parse import quote

import pytest

import fairpack as fp
from fairpack.store.postgres_url import read_url
from support.builders import node
from support.postgres_server import HOST, forget_client_settings

PIECES = ("sesame", "zebra")
ODD = [
    *"@:/?#&=%[], '\"\\\n\té",
    "%zz",
    "%00",
    "%ff",
    "\udc80",
    "\ud800",
    "://",
    "@@",
    "?a=",
    "&b=",
]


@pytest.fixture(autouse=True)
def no_client_settings():
    forget_client_settings()


@pytest.fixture
def closed_port():
    with socket.socket() as held:
        held.bind((HOST, 0))
        yield held.getsockname()[1]


def all_that_is_shown(error):
    """With the exceptions that are hidden by `from None`, and their arguments."""
    chain = [error]
    while hidden := chain[-1].__cause__ or chain[-1].__context__:
        chain.append(hidden)
    return "".join(traceback.format_exception(error)) + repr(chain)


@pytest.mark.parametrize(
    ("rest", "parameters"),
    [
        ("", {}),
        ("/db", {"dbname": "db"}),
        ("a:1,b,[::1]:3/db", {"host": "a,b,::1", "port": "1,,3", "dbname": "db"}),
        ("me:p%40ss@h", {"user": "me", "password": "p@ss", "host": "h"}),
        ("me:p@s:s#@h", {"user": "me", "password": "p@s:s#", "host": "h"}),
        ("%2Frun%2Fpg/d%20b", {"host": "/run/pg", "dbname": "d b"}),
        (
            "h?password=a@b+c&sslmode=require",
            {"host": "h", "password": "a@b+c", "sslmode": "require"},
        ),
        (
            "h?options=-csearch_path%3Dx&cluster=c&timeout=2",
            {"host": "h", "options": "-csearch_path=x"},
        ),
    ],
)
def test_a_url_becomes_parameters_for_libpq(rest, parameters):
    assert read_url(f"postgresql://{rest}").parameters == parameters


def test_messages_name_the_place_and_the_cluster():
    url = read_url("postgresql://me:secret@h:5/db?sslmode=require&cluster=a%20b&timeout=.5")
    assert (url.name, url.cluster, url.timeout) == ("postgresql://h:5/db?cluster=a%20b", "a b", 0.5)
    assert "secret" not in repr(url)
    assert read_url("postgresql://h/db").cluster == "default"


@pytest.mark.parametrize(
    ("rest", "cause"),
    [
        ("h?clutser=a", "clutser is not a known setting"),
        ("h?cluster", "NAME=VALUE"),
        ("h?cluster=", "1 to 255 bytes"),
        ("h?cluster=" + "é" * 128, "1 to 255 bytes"),
        ("h?cluster=a%0Ab", "printable"),
        ("h?cluster=%ff", "printable"),
        ("h?timeout=0", "number of seconds"),
        ("h?timeout=nan", "number of seconds"),
        ("h?timeout=1e99", "number of seconds"),
        ("h:port/db", "NAME:PORT"),
        ("[::1/db", "NAME:PORT"),
    ],
)
def test_a_bad_url_is_refused_with_its_cause(rest, cause):
    with pytest.raises(fp.InputError, match=cause):
        read_url(f"postgresql://{rest}")


def test_only_the_password_itself_ever_holds_a_part_of_the_password():
    """Nothing connects here, since a misread URL would name some other host."""
    draws, read = random.Random(1), 0
    forms = ["me:{}@h:5/db", "me:{}@h", "h/db?password={}", "h?password={}&cluster=c", "me:{}/db"]
    forms += ["h/db&password={}", "h?sslmode=allow?password={}", "me%3A{}@h", "h?sslpassword={}"]
    for _ in range(1500):
        password = "".join(draws.choices(ODD, k=draws.randrange(3))).join(PIECES)
        form = draws.choice(forms)
        if form.startswith(("me:{}/", "me%", "h/db&")) and "@" in password:
            continue  # then it is a sound URL, whose host is the rest of the password
        try:
            url = read_url("postgresql://" + form.format(password))
        except fp.InputError as error:
            shown = all_that_is_shown(error)
        else:
            shown = repr([url, *(v for k, v in url.parameters.items() if "password" not in k)])
            read += 1
        assert not any(piece in shown for piece in PIECES), (form, password)
    assert read > 250


@pytest.mark.parametrize(
    "call", [fp.Cluster.open, fp.Cluster.load, fp.Cluster.follow, fp.Cluster().save]
)
def test_a_failure_to_connect_shows_no_password(call, postgres, closed_port, caplog):
    caplog.set_level(logging.DEBUG)
    password = "%27 ".join(PIECES)
    for url, cause in [
        (postgres.url(user=f"stranger:{password}"), "password authentication failed"),
        (postgres.url("absent") + f"?password={password}", 'database "absent" does not exist'),
        (postgres.url(port=closed_port) + f"?password={password}", "Connection refused"),
        (postgres.url() + f"?password={password}&sslmode=x", "invalid sslmode"),
    ]:
        with pytest.raises(fp.StoreError, match=cause) as caught:
            call(url)
        shown = all_that_is_shown(caught.value) + caplog.text
        assert not any(piece in shown for piece in PIECES)


def test_a_password_may_have_any_characters(postgres, postgres_url):
    password = "a@:/?#&=% '\"\\é"
    postgres.execute(f"CREATE ROLE odd SUPERUSER LOGIN PASSWORD $${password}$$")
    encoded = quote(password, safe="")
    with fp.Cluster.open(postgres_url.replace("fairpack@", f"odd:{encoded}@")) as cluster:
        cluster.add_nodes(node("n"))
        assert encoded not in repr(cluster)
    assert fp.Cluster.load(f"{postgres_url}&user=odd&password={encoded}").nodes() == cluster.nodes()


def test_without_psycopg_the_error_says_what_to_install(monkeypatch, closed_port):
    for name in [name for name in sys.modules if name.startswith("fairpack.store.postgres")]:
        monkeypatch.delitem(sys.modules, name)
    for name in [name for name in sys.modules if name.partition(".")[0] == "psycopg"]:
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(fp.StoreError, match=r"pip install .*postgres"):
        fp.Cluster.open(f"postgresql://{HOST}:{closed_port}/db")
