import html
import json
import re
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import require_shared_path
from triage.logs import compute_sample_keys
from triage.redact import REDACTED, Redactor

redact = Redactor()
# Assembled at run time, so that secret scanners do not flag this file.
FILLER = "Zx9Qw3Er7Ty1Ui5Op2As6Df0Gh4Jk8LmNb3Vc7Xz"
PEM = f"-----BEGIN RSA {'PRIVATE'} KEY-----\n{FILLER}\n{FILLER}==\n-----END RSA PRIVATE KEY-----"
JWT = f"eyJ{FILLER}.eyJ{FILLER}.{FILLER}-_{FILLER}"
CREDENTIALS = [
    *(prefix + FILLER for prefix in ("ghp_", "github_pat_", "glpat-", "sk-ant-api03-", "sk-", "sk_live_", "xoxb-1")),
    *(prefix + FILLER for prefix in ("lin_api_", "sntrys_", "npm_", "hf_", "hooks.slack.com/services/T0/B0/")),
    "AKIA" + FILLER[:16].upper(),
    "AIza" + FILLER[:35],
    *(prefix + JWT for prefix in ("", "ghs_15368_", "ghs_", "session_", "shop-v3-", "_")),
    PEM,
]
# The part to redact is between the | characters.
SENSITIVE = [
    "postgres://app:|s3cr#t|@db.internal:5432/shop",
    "postgres://app:|p@ss:word|@db.internal/shop",
    "redis://:|hunter2|@cache",
    "password=|hunter2| user=ada",
    "password: |hunter2|",
    "password=|letmein|, user=ada",
    "login(user=ada, password=|Hunter|)",
    "DB_PASSWORD=|correcthorse|",
    "PGPASSWORD=|correcthorse| psql",
    "password=|$ecret!1| next",
    "Server=db;Pwd=|opensesame|;Database=shop",
    "mysql --password |hunter2| shop",
    '{"password": "|two words|", "user": "ada"}',
    '{"cvv": |123|, "amount": 5}',
    '{\\"client_secret\\":\\"|abc|\\"}',
    "{'apiKey': '|abc123|'}",
    ':token=>"|abc123|"',
    "<password>|hunter2|</password>",
    "aws_secret_access_key = |wJalr/K7MDENG+bPxRfi|",
    "SECRET_KEY_BASE=|0a1b2c3d4e5f|",
    "GET /a?access_token=|abc123|&page=2",
    "GET /a?X-Amz-Signature=|0a1b2c|&page=2",
    "X-Api-Key: |0a1b2c3d4e|",
    "DD-APPLICATION-KEY: |0a1b2c3d4e|",
    "Authorization: Bearer |abc.def-123|",
    "authorization: Basic |YWRhOmh1bnRlcjI=|",
    "{'Authorization': 'Token |abcdefgh|'}",
    "Cookie: |sid=abc; theme=dark|\nHost: a",
    '"set-cookie":["|sid=abc; HttpOnly|"]',
    "mail to |ada.l+shop@mail.example.co.uk|, please",
    "mail to |josé@bücher.example|.",
    "GET /a?to=|ada%40example.com|&page=2",
    "card |4111 1111 1111 1111| declined",
    "card=|378282246310005|",
    "from |203.0.113.7|:443",
    "client_ip=|203.0.113.7| port=1",
    "from [|2001:db8::8a2e:370:7334|]:443",
    "<QueryDict: {'username': ['ana'], 'password': ['|letmein|']}>",
    "ImmutableMultiDict([('password', '|letmein|')])",
    "headers=[(b'x-api-key', b'|abc123|')]",
    '{"password1": "|letmein|"}',
    "password_confirmation=|letmein|",
    "STRIPE_KEY=|dummy9Xk9LpV4wB|",
    "dial app:|s3cr#t|@tcp(db:3306)/shop refused",
    "postgres://app:|pa/ss|@db/shop",
    "jdbc:oracle:thin:app/|tiger|@db:1521/shop",
    "Command '['mysqldump', '-u', 'root', '-p|letmein|']' returned 2",
    "sshpass -p |letmein| ssh db",
    "['redis-cli', '-h', 'cache', '-a', '|letmein|', 'ping']",
    "curl -sS -u app:|letmein| https://shop.example/",
    "ALTER ROLE app WITH PASSWORD '|letmein|'",
    "CREATE USER app IDENTIFIED BY '|letmein|'",
    "machine example.com login app password |letmein|",
    "[database]\npassword = |letmein|\nport = 1",
    'password: str = "|letmein|"',
    'Content-Disposition: form-data; name="password"\r\n\r\n|let me in|\r\n--boundary',
    "next=postgres%3A%2F%2Fapp%3A|letmein|%40db%2Fshop",
    '{"name": "|Ada Lovelace|", "plan": "pro"}',
    '{"user": {"id": 7, "name": "|ada|"}}',
    "{'first_name': ['|Ada|']}",
    "customerName=|Ada King Lovelace| order=7",
    "User(id=7, last_name=|Lovelace|, plan=pro)",
    "full_name=|Zoë Müller| failed",
    'customer="|Jean-Luc de Wit|"',
    "phone=|+44 20 7946 0958| was refused",
    '{"shipping_address": "|12 Main Street|"}',
    "İ password=|letmein|",
]
HARMLESS = [
    'fetch(url, { credentials: "include" })',
    "MAX_TOKEN=4096 token_type=bearer password_file=/run/secrets/db has_password=1",
    'fields = ("username", "password", "email")',
    "permit('password', 'password_confirmation')",
    "cache_key=cart:7f3a9c21 primary_key=True idempotency_key=6f1c2a9e1b7d sort_key: created_at",
    "password=${DB_PASSWORD} token=%s secret=*** api_key=<your key> password={password}",
    "password: ${{ secrets.DB_PASSWORD }}",
    "login($user, password: $password);",
    "$token = $request->bearerToken();",
    "{'password': ['This field is required.']}",
    "user.rb:3:in `check_password': wrong number of arguments",
    "reset password: connection refused",
    'type={shown ? "password" : "text"}',
    "api_key = os.environ['API_KEY']",
    "let token: Option<String> = None;",
    "Token: cfg.Token,",
    "http://localhost:8080/users/@me",
    "mysql -p shop",
    '{"name": "checkout", "user": "u_17", "service_name": "Billing", "file_name": "a.csv"}',
    "name: Run Tests",
    "users.load_user({'name': 'a'})",
    'job_name="Nightly Import"',
    'headers["authorization"] = "Bearer {}".format(token)',
    "first_name = form.first_name",
    "User(first_name=first, phone=self.phone, last_name: str)",
    "NameError: name 'total' is not defined",
    "ip_address=none is_mobile=true",
    "def sign_in(login: str, password: str, token=None):",
    "log.info('token', 'creating')",
    'credential = ["#{user}:#{password}"]',
    "tests: 12 pass, passed=12, monkey=banana99, author=ada1815",
    '  File "/srv/app/auth/token.py", line 12, in check_password',
    "    at Session.token (/app/node_modules/@shop/auth@1.2.3/index.js:10:5)",
    "\tat com.example.Secret.getPassword(Secret.java:41) ~[shop-1.2.3.4.jar:1.2]",
    "  rack (2.2.6.4) lib/rack/runtime.rb:22:in `call'",
    "/go/pkg/mod/github.com/a/b@v1.2.3/x.go:12 +0x1f",
    "token = request.headers['Authorization']",
    "password = form.password",
    "connect(user=user, password=password, token=self.token)",
    "connect(password=db_password)",
    "def login(user: str, password: str, token: Token | None = None):",
    "const token = await getToken();",
    'headers = {"Authorization": f"Bearer {token}"}',
    'url = "https://a/?token=" + token',
    "if password == expected:",
    "KeyError: 'password'",
    "invalid token: expired",
    "Unexpected token: punc",
    "max_tokens=4096 token_count: 17",
    "git@github.com:a/b.git logo@2x.png",
    "listening on 127.0.0.1:8080 and 0.0.0.0, version 1.2.3.4, requests==2.31.0.1",
    "order 1767225600000000 at 12:30:45 id 6f1c2a9e-1b7d-4c55-9a10-3e2f8d7c6b5a std::io::Error",
    "Zahlung für 订单 fehlgeschlagen",
]
padding = st.text(st.characters(exclude_categories=["Cs"]), max_size=20)


@pytest.mark.parametrize("marked_text", SENSITIVE)
def test_redacts_only_sensitive_part(marked_text):
    before, secret, after = marked_text.split("|")
    assert redact(before + secret + after) == before + REDACTED + after


@pytest.mark.parametrize("text", HARMLESS)
def test_preserves_code_and_stack_frames(text):
    assert redact(text) == text
    assert redact.find_secret(text) is None


@pytest.mark.parametrize("credential", CREDENTIALS, ids=lambda credential: credential[:8])
def test_detects_credential_by_pattern(credential):
    assert redact(f"got ({credential}) back") == f"got ({REDACTED}) back"
    assert redact.find_secret(f"KEY = {credential!r}")


@given(padding, st.sampled_from(CREDENTIALS), padding, st.sampled_from([str, json.dumps, repr]))
def test_redacts_credential_in_any_context(before, credential, after, encode):
    assert FILLER[:16].lower() not in redact(encode(f"{before}\n{credential} {after}")).lower()


@pytest.mark.parametrize("context", ["failed\\n", "failed\\t", "next%3D", "next\\u003d", "C:\\cache\\", "100%"])
@pytest.mark.parametrize("prefix", ["ghs_15368_", "session_"])
def test_text_before_a_prefixed_jwt_is_preserved(context, prefix):
    assert redact(context + prefix + JWT) == context + REDACTED


def test_stateless_installation_token_is_reported_as_a_github_token():
    assert redact.find_secret(f"ghs_15368_{JWT}") == "a GitHub token"
    assert redact.find_secret("ghs_2026_release_checklist.production.md") is None


@pytest.mark.parametrize("prefix", ["ghs_15368_", "session_"])
def test_redacting_a_prefixed_jwt_keeps_the_fingerprint_of_the_sample(prefix):
    sample = f"ERROR clone failed with {prefix}{JWT} after 3 attempts"
    assert redact(sample) == f"ERROR clone failed with {REDACTED} after 3 attempts"
    assert compute_sample_keys(redact(sample), "shop") == compute_sample_keys(sample, "shop") != ()


def test_redacts_truncated_private_key():
    assert FILLER[:9] not in redact(PEM[:90])


@given(padding, st.text('xyz"\\/ &é.*', min_size=4, max_size=20).map("Q{}Q".format), padding)
def test_redacts_configured_secrets_in_every_encoding(before, secret, after):
    for encoded_secret in (secret, quote(secret, safe=""), json.dumps(secret)[1:-1]):
        assert encoded_secret not in Redactor([secret])(before + encoded_secret + after)


@given(st.lists(st.sampled_from([text.replace("|", "") for text in SENSITIVE] + HARMLESS) | padding, max_size=5))
def test_redaction_is_idempotent(parts):
    redacted = redact(" ".join(parts))
    assert redact(redacted) == redacted


def test_custom_patterns_apply_and_preserve_placeholder():
    redactor = Redactor(["red1", "", "a"], [r"CUST-\d+", r"name=(?P<value>\w+)", "act", "x*"])
    assert redactor("CUST-17 name=ada a@example.com") == f"{REDACTED} name={REDACTED} {REDACTED}"
    assert Redactor([], ["customer: .*"])("customer: a@example.com Ada Lovelace") == REDACTED


def test_only_credentials_count_as_a_secret_in_a_diff():
    assert Redactor(["long-enough-value"]).find_secret("x = 'long-enough-value'") == "a configured secret"
    assert redact.find_secret('password = "test" # ada@example.com') is None


KEYS = [
    *("password", "Password2", "user_passwd", "DB_PASS", "newPassword", "password_confirmation", "client_secret"),
    *("X-Api-Key", "apiKey", "AWS_SECRET_ACCESS_KEY", "refresh_token", "spring.datasource.password", "MAILGUN_KEY"),
]
# K is a placeholder for the key, and V for the value.
SYNTAXES = [
    *("K=V next=1", "K: V", "K = V", "a=1&K=V&b=2", "Host=db;K=V;Port=1", "User(name=a, K=V)", "user[K]=V&b=2"),
    *('K="V"', '{"K":"V"}', "{'K': ['V']}", "{'K': ['a1b2c3d4e5', 'V']}", "{ K: 'V' }", '{"K": {"value": "V"}}'),
    *("[('K', 'V')]", "[(b'K', b'V')]", '[["K","V"]]', "['Host', 'shop', 'K', 'V', 'Accept', '*/*']", '{"K", "V"}'),
    *('"K"=>"V"', ':K => "V"', "[K] => V", '["K"]=>\n  string(9) "V"', 's:1:"K";s:9:"V";', "Map(K -> V)", "{K=[V]}"),
    *("map[K:[V]]", "{Name:a K:V}", 'K: Some("V")', '{:K "V"}', 'env["K"] = "V"', "<K>V</K>", '""K"":""V""'),
    *('{"name": "K", "value": "V"}', '{"value": "V", "name": "K"}', "- name: K\n  value: V", "Key=K,Value=V"),
    *('<input name="K" value="V">', '{"key":"K","value":{"stringValue":"V"}}'),
    *("run --K V --verbose", "run --K=V", "['run', '--K', 'V']", "java -DK=V"),
]
ENCODINGS = [str, json.dumps, lambda text: json.dumps(json.dumps(text)), quote, html.escape]
SECRET_CORE = "Xk9LpV4wB7"
value_prefixes = st.text("$%{<&*([!@#^~-_+/.:=abcXYZ019", max_size=3).filter(
    lambda start: not start.startswith(("=", ":", "-", "~"))
)


def format_pair(syntax, key, value):
    return re.sub(r"\bV\b|(?:\b|(?<=-D))K\b", lambda match: key if match[0] == "K" else value, syntax)


@pytest.mark.parametrize("syntax", SYNTAXES)
def test_redacts_value_of_every_sensitive_key_in_every_syntax(syntax):
    for key in KEYS:
        for encode in ENCODINGS:
            redacted = redact("refused " + encode(format_pair(syntax, key, SECRET_CORE)))
            assert SECRET_CORE[:4] not in redacted and SECRET_CORE[-4:] not in redacted
            assert key in redacted


@settings(max_examples=600)
@given(st.sampled_from(SYNTAXES), st.sampled_from(KEYS[:-1]), value_prefixes, st.text("$%!#*()abc12", max_size=3))
def test_redacts_value_with_any_prefix(syntax, key, start, end):
    assert SECRET_CORE not in redact(format_pair(syntax, key, start + SECRET_CORE + end))


def test_leading_delimiter_is_part_of_the_value_unless_a_parameter_follows():
    assert SECRET_CORE not in redact(f"password=&0:{SECRET_CORE} next=1")
    assert redact("/login?password=&page=2") == "/login?password=&page=2"


def test_redacts_all_secrets_in_sample_log():
    log = require_shared_path("faults/scripts/secrets.log").read_text()
    assert log.count("Xk9LpV4wB") == 10
    assert "Xk9LpV4wB" not in redact(log)


@given(
    st.lists(st.sampled_from([*KEYS[:3], *"\"'\\=:,;&()[]{}<> \n", "%22", "value", "name", "--", "a1"]), max_size=30)
)
def test_random_keys_and_punctuation_do_not_crash(parts):
    assert redact("start " + "".join(parts)).startswith("start ")
