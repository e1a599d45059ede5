"""A common interface for the notifiers' fake servers: `env` configures one, and `texts` lists what it received."""

import asyncio
import threading
from contextlib import contextmanager
from email import message_from_bytes, policy
from types import SimpleNamespace

from aiosmtpd.smtp import SMTP, AuthResult

from tests.fakes.chat import FakeDiscord, FakeSlack, FakeTeams, FakeWebhook
from tests.support import ROOT, make_skill_context
from triage.domain.general_options import NOTIFIERS
from triage.domain.messages import Link, Message, MessageItem
from triage.skills import notifiers

SKILLS = {skill.id: skill for skill in notifiers.SKILLS}
OPTIONS = (NOTIFIERS, *(option for skill in notifiers.SKILLS for option in skill.options))
CHATS = {"slack": FakeSlack, "slack-bot": FakeSlack, "discord": FakeDiscord, "teams": FakeTeams, "webhook": FakeWebhook}
ISSUE, RUN = "https://github.com/acme/shop/issues/7", "https://github.com/acme/shop/actions/runs/1"
MESSAGE = Message(
    "sweny: 1 new issue",
    (MessageItem("KeyError in größe", "A guest has no id.", "high", (Link("#7", ISSUE),)),),
    (Link("Run", RUN),),
)


def connect_notifier(skill, env, directory=ROOT, timeout=30):
    values = {option: env[name] for option in OPTIONS for name in option.variables if env.get(name)}
    context = make_skill_context(directory, values, timeout)
    context.link_hosts.add("github.com")
    return SKILLS[skill].connect(context)


class MailServer:
    """An aiosmtpd server on a free port. `queued_responses` are sent first, keyed by command or recipient."""

    password = "p@ss/w0rd-dummy"

    def __init__(self, implicit_tls=None, **options):
        self.mails, self.logins, self.queued_responses = [], [], {}
        self._loop = loop = asyncio.new_event_loop()
        options |= {"hostname": "mail.test", "authenticator": self._authenticate, "loop": loop}
        listen = loop.create_server(lambda: SMTP(self, **options), "127.0.0.1", 0, ssl=implicit_tls)
        self._server = loop.run_until_complete(listen)
        self._thread = threading.Thread(target=loop.run_forever, daemon=True)
        self.address = f"127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        address_env = {"EMAIL_FROM": "Triage <triage@example.com>", "EMAIL_TO": "oncall@example.com"}
        self.env = {"SMTP_URL": f"smtp://{self.address}"} | address_env

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._close(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _close(self):
        self._server.close()
        sessions = asyncio.all_tasks() - {asyncio.current_task()}
        for session in sessions:
            session.cancel()
        await asyncio.gather(*sessions, return_exceptions=True)

    @property
    def texts(self):
        return [f"{mail['Subject']}\n{mail.get_content()}" for mail in self.mails]

    def _authenticate(self, server, session, envelope, mechanism, login):
        self.logins.append((login.login.decode(), bool(server.transport.get_extra_info("ssl_object"))))
        return AuthResult(success=login.password.decode() == self.password, handled=False)

    async def handle_RCPT(self, server, session, envelope, address, options):
        if self.queued_responses.get(address):
            return self.queued_responses[address].pop()
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        if self.queued_responses.get("DATA"):
            return self.queued_responses["DATA"].pop()
        mail = message_from_bytes(envelope.content, policy=policy.default)
        mail.recipients = envelope.rcpt_tos
        self.mails.append(mail)
        return "250 OK"


class NotificationFiles:
    def __init__(self, directory):
        self.directory = directory / "output/notifications"

    @property
    def texts(self):
        return [path.read_text() for path in sorted(self.directory.glob("summary-*.md"))]


@contextmanager
def open_channel(name, directory):
    """Yield the receiver as `service`, with the connection of the skill `name`."""
    if name == "file":
        yield SimpleNamespace(
            service=NotificationFiles(directory), connection=connect_notifier("notification-file", {}, directory)
        )
        return
    with CHATS.get(name, MailServer)() as service:
        skill, env = ("slack", service.bot_env) if name == "slack-bot" else (name, service.env)
        yield SimpleNamespace(service=service, connection=connect_notifier(skill, env), skill=skill, env=env)
