import sysconfig
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fusion_pipe.base.redact import CREDENTIAL_FILE, MARK, redact, secret_values
from tests.credentials import BEGIN, BODY, END, KEY, PEM, SHAPES

keys = st.sampled_from(sorted(SHAPES)).flatmap(
    lambda prefix: st.text(SHAPES[prefix][0], min_size=SHAPES[prefix][1], max_size=SHAPES[prefix][1]).map(
        prefix.__add__
    )
)
prose = st.text("abc xyz,é\n(", max_size=30)


@given(prose, st.sampled_from([" ", "\n", "=", '"', "`", ":", "\\n", "é"]), keys, st.sampled_from(" \n\"',;)"), prose)
def test_a_key_goes_and_its_surroundings_stay(before, opening, key, closing, after):
    assert redact(before + opening + key + closing + after, []) == (before + opening + MARK + closing + after, 1)


@given(st.lists(st.one_of(keys, prose, st.sampled_from([PEM, BEGIN, END, "://a:b@c", "token=", BODY]))))
def test_redacting_twice_changes_nothing(parts):
    once = redact(" ".join(parts), [])[0]

    assert redact(once, []) == (once, 0)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"a\n{PEM}\nb", f"a\n{MARK}\nb"),
        ('"' + PEM.replace("\n", "\\n") + '"', f'"{MARK}"'),
        ("+" + PEM.replace("\n", "\n+"), f"+{MARK}"),
        ("-" + PEM.replace("\n", "\n-"), f"-{MARK}"),
        (f"{BEGIN}\n{BODY}\n{BODY}\nand so on", f"{MARK}\nand so on"),
        (f"{BEGIN}\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,AB\n\n{BODY}\n{END}", MARK),
        ("postgres://app:s3cr@t!@db/app", f"postgres://app:{MARK}@db/app"),
        ("redis://:hunter2@cache", f"redis://:{MARK}@cache"),
        (f"aws_secret_access_key = wJalr/{BODY}+A", f"aws_secret_access_key = {MARK}"),
        (f'"api_key": "{BODY}"', f'"api_key": "{MARK}"'),
        (f"Authorization: Bearer {BODY}", f"Authorization: Bearer {MARK}"),
        (f"eyJ{BODY}.eyJ{BODY}.{BODY}", MARK),
        (f"API_KEY={KEY}", f"API_KEY={MARK}"),
    ],
)
def test_shapes(text, expected):
    assert redact(text, []) == (expected, 1)


@pytest.mark.parametrize(
    "text",
    [
        "task-management-dashboard-component-2024",
        "sk-estimator-doc-link-for-the-fitted-model",
        "token = base64_url_decode_v2_a1(value)",
        "password = settings.DATABASE_PASSWORD",
        "postgres://app:${PASSWORD}@db/app",
        "https://example.com:8080/users/@me",
        "ssh://git@example.com:22/repo",
        f'if line == "{BEGIN}":\n    return line != "{END}"',
        "commit 3f786850e387550fdab836ed7e6dc881de23001b",
    ],
)
def test_ordinary_text_is_left_alone(text):
    assert redact(text, []) == (text, 0)


def test_large_real_code_is_left_alone():
    library = Path(sysconfig.get_path("stdlib"))
    sources = [path for package in ("asyncio", "email", "http", "urllib") for path in (library / package).rglob("*.py")]

    assert len(sources) > 50
    assert [path.name for path in sources if redact(path.read_text("utf-8"), [])[1]] == []


def test_values_of_credential_variables_go_whatever_their_shape():
    environment = {
        "LAB_KEY": "plain-words-99",
        "KEY_FILE": "plain-path-999",
        "MAX_TOKENS": "1000000000",
        "A_TOKEN": "true",
    }

    assert redact("plain-words-99 plain-path-999 1000000000 true", secret_values(environment)) == (
        f"{MARK} plain-path-999 1000000000 true",
        1,
    )


@pytest.mark.parametrize("unit", [BEGIN, BEGIN + "A" * 20, "sk-", "://a:", "eyJ", "token=", "token=a-", "A", "AKIA"])
def test_a_megabyte_of_near_misses_gets_through(unit):
    text = unit * (1_000_000 // len(unit))

    assert redact(text, []) == (text, 0)


def test_credential_files_by_name():
    secret = [".env", "a/.ENV.local", "prod.env", "a/id_ed25519", "tls/server.key", ".ssh/config", "credentials.json"]
    ordinary = [".env.example", "env.py", "id_rsa.pub", "credentials.py", "secrets.py", "keys.txt", "a/environment.yml"]

    assert [name for name in secret + ordinary if CREDENTIAL_FILE.search(name)] == secret
