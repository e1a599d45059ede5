"""The options for running a repository's tests."""

from triage.domain.options import Option, make_choice_parser, parse_duration, parse_text
from triage.domain.test_environment import parse_images, parse_variables

NO_SERVICES = "none"

SANDBOX = Option(
    "sandbox",
    "Where the model's shell and the tests run: auto, container, bubblewrap, or off for this machine, unconfined.",
    make_choice_parser("auto", "container", "bubblewrap", "off"),
    "auto",
    trust="guarded",
)
TEST_IMAGE = Option(
    "test-image",
    "The container sandbox's image. Default: the CI job's, or the official one for the project's language.",
    parse_text,
    trust="guarded",  # its programs run during setup, with network
)
SETUP_COMMAND = Option(
    "setup-command",
    "Installs what the tests need: once, on the base, with network and no secrets. "
    "Default: from the CI file or the manifests.",
    parse_text,
    trust="guarded",
)
BUILD_COMMAND = Option(
    "build-command",
    "Builds what the tests import: after setup, and after every edit. Default: from the CI file or the manifests.",
    parse_text,
    trust="guarded",  # its first run is part of setup
)
TEST_ENV = Option(
    "test-env", "Variables for the tests, one NAME=value per line, besides the CI job's. No secrets.", parse_variables
)
TEST_SERVICES = Option(
    "test-services",
    "Images of the services that the tests need on localhost, such as postgres:16, or none. Default: the CI job's.",
    parse_images,
    trust="guarded",  # the engine pulls them, with its own credentials
)
TEST_COMMAND = Option(
    "test-command", "Runs the repository's whole suite. Default: from the CI file or the manifests.", parse_text
)
TEST_TIMEOUT = Option("test-timeout", "The timeout for each command in the sandbox.", parse_duration, "10m")

OPTIONS = (SANDBOX, TEST_IMAGE, SETUP_COMMAND, BUILD_COMMAND, TEST_COMMAND, TEST_ENV, TEST_SERVICES, TEST_TIMEOUT)
