"""Tests mapping a frame or a message to a line of the repository."""

import pytest

from tests.evidence.support import CART, CART_ERROR, RATES, get_section, list_locations, make_traceback
from tests.support import run_git
from triage.domain.events import ServiceInfo

JAVA = "package com.acme.{package};\n\npublic class Parser {{\n    int parse(String text) {{\n        return {code};\n    }}\n}}\n"  # noqa: E501
JAVA_ERROR = "Request failed\njava.lang.NullPointerException: boom\n\tat {}(Parser.java:5)"
SCRIPT = "function total(cart) {\n  return cart.lines.length;\n}\n"


@pytest.mark.parametrize(
    "deployed_path",
    [
        "/srv/app/shop/cart.py",
        "/var/task/shop/cart.py",
        "/home/deploy/releases/20240101/src/shop/cart.py",
        r"C:\inetpub\app\shop\cart.py",
        "./shop/cart.py",
        "/app/cart.py",
    ],
)
def test_deployed_path_maps_to_repository_file(project, deployed_path):
    project.commit({"src/shop/cart.py": CART, "tests/shop/cart.py": CART, "src/admin/cart.py": "LIMIT = 1\n" * 9})
    bundle = project.make_bundle(make_traceback((deployed_path, 8, "total")))
    assert list_locations(bundle) == [("src/shop/cart.py", 8)]
    assert '8>     return cart["net"] * rate' in get_section(bundle, "Source")


@pytest.mark.parametrize("frame", ["total (/app/src/cart.js:2:15)", "Object.total (file:///app/src/cart.js:2:15)"])
@pytest.mark.parametrize(("file", "line"), [("src/cart.js", 2), ("src/cart.ts", 1)])
def test_node_frame_maps_to_javascript_line_or_typescript_function(project, frame, file, line):
    project.commit({file: SCRIPT})
    assert list_locations(project.make_bundle(f"Failed\nTypeError: no lines\n    at {frame}")) == [(file, line)]


@pytest.mark.parametrize(
    "function",
    ["com.acme.mail.Parser.parse", "app//com.acme.mail.Parser.parse", "com.acme.mail.Parser$Inner.lambda$parse$0"],
)
def test_java_package_disambiguates_class_name(project, function):
    directory = "core/src/main/java/com/acme"
    project.commit({f"{directory}/{name}/Parser.java": JAVA.format(package=name, code="1") for name in ("csv", "mail")})
    assert list_locations(project.make_bundle(JAVA_ERROR.format(function))) == [(f"{directory}/mail/Parser.java", 5)]


def test_class_in_other_package_does_not_match(project):
    project.commit({"src/main/java/com/acme/csv/Parser.java": JAVA.format(package="csv", code="1")})
    bundle = project.make_bundle(JAVA_ERROR.format("net.other.csv.Parser.parse"))
    assert not bundle.locations and not get_section(bundle, "Source")
    assert "no file of this repository matches" in get_section(bundle, "Not seen")


def test_file_name_alone_does_not_match(project):
    project.commit({"tools/utils.py": "def other():\n    pass\n"})
    assert not project.make_bundle(make_traceback(("/srv/app/billing/utils.py", 2, "charge"))).locations


def test_ambiguous_files_are_shown_but_yield_no_location(project):
    project.commit({"eu/shop/cart.py": CART, "us/shop/cart.py": CART, "shop/web.py": "def view():\n    total()\n"})
    bundle = project.make_bundle(
        make_traceback(("/srv/app/shop/web.py", 2, "view"), ("/srv/app/shop/cart.py", 8, "total"))
    )
    assert not bundle.locations and "which of 2" in get_section(bundle, "Not seen")
    assert "# eu/shop/cart.py" in bundle.text and "# us/shop/cart.py" in bundle.text


@pytest.mark.parametrize("paths", [("us",), ("./us/",), ("us/**",)])
def test_service_map_disambiguates_files(project, paths):
    project.commit({"eu/shop/cart.py": CART, "us/shop/cart.py": CART})
    project.service_map = (ServiceInfo("store", ("store-prod",), paths),)
    assert list_locations(project.make_bundle(service="store-prod")) == [("us/shop/cart.py", 8)]


def test_service_in_other_repository_gets_no_source_or_history(project):
    project.create_buggy_shop()
    project.github.add_deploy("a" * 40)
    project.service_map = (ServiceInfo("pay", repository="acme/pay"), ServiceInfo("shop", repository="Acme/Shop"))
    bundle = project.make_bundle(service="pay")
    assert not (bundle.locations or bundle.suspects or get_section(bundle, "Source") or get_section(bundle, "Deploys"))
    assert "acme/pay" in get_section(bundle, "Not seen") and "cart.py:8" in get_section(bundle, "Stack")
    assert list_locations(project.make_bundle(service="shop")) == [("shop/cart.py", 8)]


def test_line_is_mapped_through_later_commits(project):
    project.create_buggy_shop()
    project.commit(
        {"shop/cart.py": CART.replace("    rate =", "    check(cart)\n    audit(cart)\n    rate =")}, "Audit", 1
    )
    assert list_locations(project.make_bundle()) == [("shop/cart.py", 10)]


def test_traceback_source_overrides_line_number(project):
    project.create_buggy_shop()
    error = make_traceback(("/srv/app/shop/cart.py", 7, "total", 'return cart["net"] * rate'))
    assert list_locations(project.make_bundle(error)) == [("shop/cart.py", 8)]


@pytest.mark.parametrize("release", ["1.4.0", "v1.4.0", "shop@1.4.0", "{sha}", "shop-{sha:.9}"])
def test_release_selects_file_version(project, release):
    sha = project.commit({"shop/cart.py": CART}, hours_ago=90)
    run_git(project.root, "tag", "v1.4.0")
    project.commit({"shop/cart.py": CART.replace("    rate =", "    check(cart)\n    rate =")}, "Not yet deployed", 50)
    assert list_locations(project.make_bundle(releases={release.format(sha=sha): None})) == [("shop/cart.py", 9)]


@pytest.mark.parametrize("release", ["--all", "HEAD~1", ":/Open", "0" * 40, "a b\x00", ""])
def test_unresolvable_release_is_ignored(project, release):
    project.create_buggy_shop()
    bundle = project.make_bundle(releases={release: None})
    assert list_locations(bundle) == [("shop/cart.py", 8)] and not get_section(bundle, "Not seen")


def test_out_of_range_line_falls_back_to_function(project):
    project.create_buggy_shop()
    assert list_locations(project.make_bundle(make_traceback(("/srv/app/shop/cart.py", 900, "total")))) == [
        ("shop/cart.py", 6)
    ]


def test_crlf_and_bom_do_not_change_source(project):
    project.commit({"shop/cart.py": CART, "shop/rates.py": RATES})
    expected_source = get_section(project.make_bundle(), "Source")
    project.commit(
        {"shop/cart.py": "\ufeff" + CART.replace("\n", "\r\n"), "shop/rates.py": RATES.replace("\n", "\r\n")}
    )
    assert get_section(project.make_bundle(), "Source") == expected_source


@pytest.mark.parametrize(
    ("file", "code"),
    [
        ("pay.py", 'log.error("Gave up charging %s after %d tries", account, tries)'),
        ("pay.py", 'log.error(f"Gave up charging {account.id} after {tries} tries")'),
        ("pay.js", "log.error(`Gave up charging ${account} after ${tries} tries`);"),
        ("Pay.java", 'log.error("Gave up charging {} after {} tries", account, tries);'),
        ("Pay.java", 'log.error("Gave up charging " + account + " after " + tries + " tries");'),
        ("pay.go", 'log.Printf("Gave up charging %v after %d tries", account, tries)'),
    ],
)
def test_locates_error_without_stack_by_log_statement(project, file, code):
    decoys = {"tests/test_pay.py": code, "docs/errors.md": code, "other.py": 'log.error("Gave up mailing a receipt")'}
    comment = "#" if file.endswith(".py") else "//"
    project.commit({file: f"{comment} {code}\n{code}\n"} | decoys)
    assert list_locations(project.make_bundle("Gave up charging 4411 after 3 tries")) == [(file, 2)]


@pytest.mark.parametrize("message", ["Не удалось списать оплату", "支付失败"])
def test_locates_non_latin_message(project, message):
    project.commit({"pay.py": f'def pay(order):\n    log.error("{message} %s", order)\n'})
    assert list_locations(project.make_bundle(f"{message} 4411")) == [("pay.py", 2)]


def test_unmatched_message_is_reported_as_gap(project):
    project.create_buggy_shop()
    bundle = project.make_bundle("Upstream closed the connection early")
    assert (
        not bundle.locations and not bundle.suspects and "no line of this repository" in get_section(bundle, "Not seen")
    )


def test_minified_frames_fall_back_to_message_but_yield_no_location(project):
    project.commit({"src/cart.js": "function total(cart) {\n  throw new Error('The cart has no lines');\n}\n"})
    bundle = project.make_bundle("Failed\nError: The cart has no lines\n    at t (/app/dist/main.4f2a9c1b.js:1:8812)")
    assert "2>   throw new Error" in get_section(bundle, "Source") and not bundle.locations


def test_locates_library_only_stack_by_log_message(project):
    project.commit({"sync.py": 'def sync():\n    log.exception("Could not reach the warehouse")\n'})
    error = make_traceback(("/usr/lib/python3.11/socket.py", 9, "connect"), error="TimeoutError: timed out")
    assert list_locations(project.make_bundle(error.replace("Request failed", "Could not reach the warehouse"))) == [
        ("sync.py", 2)
    ]


def test_describes_error_without_checkout(project):
    bundle = project.make_bundle(CART_ERROR)
    assert "cart.py:8 total" in get_section(bundle, "Stack") and "no checkout" in get_section(bundle, "Not seen")


def test_same_file_name_in_other_program_does_not_match(project):
    project.commit({"tools/main.py": "import sys\n\n\n\ndef main():\n    pass\n"})
    assert not project.make_bundle(make_traceback(("/srv/site/main.py", 2, "main"))).locations
