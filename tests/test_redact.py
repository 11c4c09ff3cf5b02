import sysconfig
from itertools import chain
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fusion_pipe.util.redact import CREDENTIAL_FILE, MARK, Secrets, masked_file, redact, secret_values
from tests.credentials import ASSIGNMENTS, BEGIN, BODY, END, KEY, PEM, SHAPES

keys = st.sampled_from(sorted(SHAPES)).flatmap(
    lambda prefix: st.text(SHAPES[prefix][0], min_size=SHAPES[prefix][1], max_size=SHAPES[prefix][1]).map(
        prefix.__add__
    )
)
NONE = Secrets()
MASKED_PEM = f"{BEGIN}\n{MARK}\n{MARK}\n{MARK}\n{END}"
prose = st.text("abc xyz,é\n(", max_size=30)


@given(prose, st.sampled_from([" ", "\n", "=", '"', "`", ":", "\\n", "é"]), keys, st.sampled_from(" \n\"',;)"), prose)
def test_a_key_goes_and_its_surroundings_stay(before, opening, key, closing, after):
    assert redact(before + opening + key + closing + after, NONE) == before + opening + MARK + closing + after


@given(st.lists(st.one_of(keys, prose, st.sampled_from([PEM, BEGIN, END, "://a:b@c", "token=", BODY]))))
def test_redacting_twice_changes_nothing(parts):
    once = redact(" ".join(parts), NONE)

    assert redact(once, NONE) == once


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"a\n{PEM}\nb", f"a\n{MASKED_PEM}\nb"),
        (PEM.replace("\n", "\\n"), MASKED_PEM.replace("\n", "\\n")),
        (PEM.replace("\n", "\n+"), MASKED_PEM.replace("\n", "\n+")),
        (PEM.replace("\n", "\n-"), MASKED_PEM.replace("\n", "\n-")),
        (f"{BEGIN}\n{BODY}\n{BODY}\nand so on", f"{BEGIN}\n{MARK}\n{MARK}\nand so on"),
        (f"{BEGIN}\nProc-Type: 4,ENCRYPTED\n\n{BODY}\n{END}", f"{BEGIN}\nProc-Type: 4,ENCRYPTED\n\n{MARK}\n{END}"),
        ("postgres://app:s3cr@t!@db/app", f"postgres://app:{MARK}@db/app"),
        ("redis://:hunter2@cache", f"redis://:{MARK}@cache"),
        (f"aws_secret_access_key = wJalr/{BODY}+A", f"aws_secret_access_key = {MARK}"),
        (f'"api_key": "{BODY}"', f'"api_key": "{MARK}"'),
        (f"Authorization: Bearer {BODY}", f"Authorization: Bearer {MARK}"),
        (f"eyJ{BODY}.eyJ{BODY}.{BODY}", MARK),
        (f"API_KEY={KEY}", f"API_KEY={MARK}"),
        ("token = oeuia3waepoiu71quiezoa8eitouaik", f"token = {MARK}"),
        ("password: xK9!mP2$vL5#nQ8w\nport: 1", f"password: {MARK}\nport: 1"),
        (f"SECRET_KEY = 'a8f$k2(x!9m#z@w&4)n^b={BODY.lower()}'", f"SECRET_KEY = '{MARK}'"),
    ],
)
def test_shapes(text, expected):
    assert redact(text, NONE) == expected


OTHER_FORMS = [
    "<password>KEY!</password>",
    "API_KEY=${API_KEY:-KEY!}",
    "DB_PWD=KEY!",
    "https://a.example/?token=KEY!&b=1",
]


@pytest.mark.parametrize("form", [*chain(*ASSIGNMENTS.values()), *OTHER_FORMS])
def test_usual_assignments_lose_the_value_and_nothing_else(form):
    assert redact(form.replace("KEY!", BODY), NONE) == form.replace("KEY!", MARK)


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
        f'publicKey = "{BODY}"',
        f'<li key="{BODY}">',
        f'monkey = "{BODY}"',
        f'basicLetters = "{BODY}"',
        "password: $DATABASE_PASSWORD",
        "commit 3f786850e387550fdab836ed7e6dc881de23001b",
    ],
)
def test_ordinary_text_is_left_alone(text):
    assert redact(text, NONE) == text


@given(st.sampled_from([b"", b"\xff\xfe", b"\xfe\xff"]), st.binary() | st.just(b"\xd8\xd8"))
def test_any_bytes_can_be_scanned(mark, content):
    assert masked_file(mark + content) is None


def test_large_real_code_is_left_alone():
    library = Path(sysconfig.get_path("stdlib"))
    sources = [path for package in ("asyncio", "email", "http", "urllib") for path in (library / package).rglob("*.py")]

    assert len(sources) > 50
    assert [path.name for path in sources if MARK in redact(path.read_text("utf-8"), NONE)] == []


def test_which_variables_hold_secrets():
    secret = {"LAB_TOKEN": "plain-words-99", "DB_PASSWORD": "correct horse", "LAB_KEY": BODY}
    ordinary = {"KEY_FILE": "plain-path-999", "MAX_TOKENS": "1000000000", "SORT_KEY": "created_at"}

    assert secret_values((secret | ordinary).items()) == list(secret.values())


@pytest.mark.parametrize("unit", [BEGIN, BEGIN + "A" * 20, "sk-", "://a:", "eyJ", "token=", "token=a-", "A", "AKIA"])
def test_a_megabyte_of_near_misses_gets_through(unit):
    text = unit * (1_000_000 // len(unit))

    assert redact(text, NONE) == text


def test_credential_files_by_name():
    secret = [".env", "a/.ENV.local", "prod.env", "a/id_ed25519", "tls/server.key", ".ssh/config", "credentials.json"]
    ordinary = [".env.example", "env.py", "id_rsa.pub", "credentials.py", "secrets.py", "keys.txt", "a/environment.yml"]

    assert [name for name in secret + ordinary if CREDENTIAL_FILE.search(name)] == secret
