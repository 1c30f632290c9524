"""`mail_owner` returns only if the server accepted the mail for the owner."""

import ssl
import sys
import threading
import time

import pytest
import trustme

from jobwarden.config.evaluator import EvaluatorConfig
from jobwarden.model.action import Action, Kind, Outcome
from jobwarden.model.errors import UsageError
from jobwarden.notify import checks
from jobwarden.notify.base import DeliveryError, ServerDownError, TemporaryError, UnconfirmedError
from jobwarden.notify.notifications import Notifications
from tests.notify.examples import notice, notifications
from tests.support.smtp import MailProcess, MailServer
from tests.support.waiting import until

HOLD = Action(at=0, kind=Kind.HOLD, outcome=Outcome.DONE, detail="9 of 12 busy jobs went quiet")


def test_an_accepted_mail_goes_to_the_owner_alone(server):
    assert notifications(server).mail_owner([notice()]) == "ana@example.org"
    assert [mail.recipients for mail in server.mails] == [["ana@example.org"]]


def test_a_refused_owner_does_not_stop_the_others(tmp_path):
    with MailProcess(tmp_path) as server:
        server.refuse("ana@example.org")
        with pytest.raises(DeliveryError, match=r"refused ana@example\.org: 550") as raised:
            notifications(server).mail_owner([notice()])
        assert not isinstance(raised.value, ServerDownError)
        notifications(server).mail_owner([notice(user="ben")])
        assert [mail.recipients for mail in server.mails] == [["ben@example.org"]]


@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        ("nonsense", ServerDownError),
        ("closing", ServerDownError),
        ("defer_sender", ServerDownError),
        ("yes", TemporaryError),
        ("reject", DeliveryError),
        ("unconfirmed", UnconfirmedError),
    ],
)
def test_a_faulty_server_has_accepted_nothing(server, fault, kind):
    server.misbehave(fault)
    with pytest.raises(DeliveryError) as raised:
        notifications(server).mail_owner([notice()])
    assert type(raised.value) is kind


@pytest.mark.parametrize("fault", ["hang", "drip"])
def test_a_slow_server_is_cut_off_and_leaves_no_thread(server, fault):
    server.misbehave(fault)
    before = set(threading.enumerate())
    with pytest.raises(ServerDownError, match=r"did not finish in 0\.5s"):
        notifications(server, timeout="0.5s").mail_owner([notice()])
    until(lambda: set(threading.enumerate()) <= before)


def test_a_server_that_is_down(server):
    server.stop()
    with pytest.raises(ServerDownError, match="Connection refused"):
        notifications(server).mail_owner([notice()])
    assert notifications(server).check()[0].status == "fail"


def test_a_failed_goodbye_takes_nothing_back(server):
    server.misbehave("hang_up")
    assert notifications(server).mail_owner([notice()]) == "ana@example.org"


@pytest.mark.parametrize("other", [notice(user="ben"), notice(kind=Kind.CANCEL)])
def test_owners_and_kinds_are_never_mixed(server, other):
    with pytest.raises(DeliveryError, match="one owner and one kind"):
        notifications(server).mail_owner([notice(), other])
    assert not server.mails


def test_admins_are_told_even_if_one_is_refused(server):
    server.refuse("gone@example.org")
    notifications(server, admins=["gone@example.org", "ops@example.org"]).mail_admins(HOLD)
    (mail,) = server.mails
    assert mail.recipients == ["ops@example.org"]
    assert HOLD.detail in mail.text


@pytest.mark.parametrize(("how", "stage"), [("421", "RCPT"), ("drop", "RCPT"), ("stall", "RCPT"), ("451", "body")])
def test_admins_are_told_even_if_one_ends_the_session(server, how, stage):
    server.fail(["gone@example.org"], how, stage)
    notifications(server, admins=["gone@example.org", "ops@example.org"], timeout="2s").mail_admins(HOLD)
    assert [mail.recipients for mail in server.mails] == [["ops@example.org"]]


def test_with_nothing_configured_nobody_has_an_address():
    silent = Notifications(EvaluatorConfig(), "grace")
    silent.mail_admins(HOLD)
    silent.post([HOLD])
    with pytest.raises(DeliveryError, match="no address"):
        silent.mail_owner([notice()])
    assert [check.status for check in silent.check()] == ["warn"]


def test_a_test_mail_goes_to_one_address(server):
    notifications(server).send_test("me@example.org")
    with pytest.raises(UsageError):
        notifications(server).send_test("me@example.org, you@example.org")
    assert [mail.recipients for mail in server.mails] == [["me@example.org"]]


class TestTls:
    @pytest.fixture
    def login(self, tmp_path):
        self.authority = trustme.CA()
        self.authority.cert_pem.write_to_path(tmp_path / "ca.pem")
        (tmp_path / "password").write_text("s3cret\n")
        files = {"ca_file": str(tmp_path / "ca.pem"), "password_file": str(tmp_path / "password")}
        return {"starttls": True, "username": "warden", **files}

    def serve(self, name="127.0.0.1", password="s3cret"):
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self.authority.issue_cert(name).configure_cert(context)
        return MailServer(tls=context, login=("warden", password))

    def test_check_logs_in_and_sends_nothing(self, login):
        with self.serve() as server:
            assert [check.status for check in notifications(server, **login).check()] == ["ok", "ok"]
            assert (server.logins, server.mails) == ([("warden", "s3cret")], [])
            notifications(server, **login).mail_owner([notice()])
            assert len(server.mails) == 1

    @pytest.mark.parametrize(("name", "change"), [("other.example.org", {}), ("127.0.0.1", {"ca_file": None})])
    def test_an_unproven_server_gets_no_password(self, login, name, change):
        with self.serve(name) as server:
            with pytest.raises(ServerDownError, match="CERTIFICATE_VERIFY_FAILED"):
                notifications(server, **login | change).mail_owner([notice()])
            assert not server.logins

    def test_a_server_without_starttls_gets_no_password(self, login, server):
        with pytest.raises(ServerDownError, match="STARTTLS"):
            notifications(server, **login).mail_owner([notice()])
        assert (server.logins, server.mails) == ([], [])

    def test_a_wrong_password_is_named_but_not_quoted(self, login):
        with self.serve(password="another") as server:
            check = notifications(server, **login).check()[0]
        assert check.status == "fail"
        assert "refused the login of warden" in check.detail
        assert "s3cret" not in check.detail


class TestAddresses:
    def directory(self, server, code, **more):
        return notifications(server, domain=None, address_command=[sys.executable, "-c", f"import sys; {code}"], **more)

    def test_the_command_is_asked_once(self, server, tmp_path):
        asked = tmp_path / "asked"
        mailer = self.directory(server, f"open({str(asked)!r}, 'a').write(sys.argv[1]); print('A.Lee@example.edu')")
        assert [mailer.mail_owner([notice()]) for _ in range(2)] == ["A.Lee@example.edu"] * 2
        assert asked.read_text() == "ana"

    @pytest.mark.parametrize(
        "code",
        [
            "print()",
            "print('a@example.org'); print('b@example.org')",
            "print('a@example.org,b@example.org')",
            "print('mail: a@example.org')",
            "print('a@example.org'); sys.exit(1)",
            r"sys.stdout.buffer.write(b'\xff@example.org')",
        ],
    )
    def test_anything_but_one_address_is_none(self, server, code):
        with pytest.raises(DeliveryError, match="no address for ana"):
            self.directory(server, code).mail_owner([notice()])
        assert not server.mails

    def test_a_hung_lookup_is_not_taken_for_a_server_that_is_down(self, server):
        mailer = self.directory(server, "import time; time.sleep(99)", timeout="0.3s")
        for _ in range(2):
            with pytest.raises(DeliveryError, match="no answer") as raised:
                mailer.mail_owner([notice()])
            assert type(raised.value) is TemporaryError

    @pytest.mark.parametrize(
        "user",
        [
            "",
            "-h",
            "a -h",
            " a",
            "a\nBcc: b",
            "a,b",
            "*",
            "a)(uid=*",
            "ana\n",
            "a$(id)",
            "a\u202eb",
            "a\udcff",
            "nobody",
        ],
    )
    def test_an_odd_name_reaches_neither_command_nor_server(self, server, user):
        for mailer in (notifications(server), self.directory(server, "print('a@example.org')")):
            with pytest.raises(DeliveryError, match="no address"):
                mailer.mail_owner([notice(user=user)])
        assert not server.mails

    @pytest.mark.parametrize(
        "user", ["1042", "cai@ad.example.org", r"CAMPUS\cai", "CAMPUS+cai", "cai lee", "cai^lee", "lab$", "josé", "अनु"]
    )
    def test_some_names_need_the_command_and_reach_it_unchanged(self, server, user):
        with pytest.raises(DeliveryError, match="address_command"):
            notifications(server).mail_owner([notice(user=user)])
        mailer = self.directory(server, f"print({{{user!r}: 'a@example.org'}}[sys.argv[1]])")
        mailer.mail_owner([notice(user=user)])
        assert [(mail.recipients, mail.message["To"]) for mail in server.mails] == [
            (["a@example.org"], "a@example.org")
        ]

    @pytest.mark.parametrize(("user", "address"), [("o'neil", "o'neil@example.org"), ("cai@EXAMPLE.ORG",) * 2])
    def test_some_do_not(self, server, user, address):
        notifications(server).mail_owner([notice(user=user)])
        assert [mail.recipients for mail in server.mails] == [[address]]

    def test_check_names_the_owners_who_cannot_be_warned(self, server):
        server.refuse("gone@example.org")
        odd, unknown, refused = notifications(server).check(["ana", r"CAMPUS\cai", "gone", "nobody"])[2:]
        assert [
            (check.status, check.detail.partition(" cannot be warned")[0]) for check in (odd, unknown, refused)
        ] == [
            ("warn", "nobody"),
            ("warn", r"CAMPUS\cai"),
            ("warn", "gone"),
        ]
        assert "address_command" in unknown.fix
        assert "550" in refused.detail
        mended = self.directory(server, "print('a@example.org')").check(["ana", r"CAMPUS\cai"])
        assert [check.status for check in mended] == ["ok"] * 3
        assert not server.mails

    def test_check_ends_in_time_and_says_what_it_left(self, server, monkeypatch):
        monkeypatch.setattr(checks, "TIME_A_STEP", 0.3)
        mailer = notifications(server, domain=None, address_command=["sh", "-c", "sleep 99"], timeout="0.5s")
        began = time.monotonic()
        hung, left = mailer.check([f"user{n}" for n in range(5000)])[2:]
        assert time.monotonic() - began < 20
        assert "gave no answer" in hung.detail
        assert "of 5,000 owners could not be tried" in left.detail


@pytest.mark.parametrize(
    ("email", "complaint"),
    [
        ({"username": "a", "password_file": "p"}, "never sent in clear"),
        ({"username": "a", "starttls": True}, "go together"),
        ({"username": "a", "starttls": True, "password_file": "/nonexistent"}, "cannot read the secret"),
        ({"starttls": True, "ca_file": "/nonexistent"}, "CA file"),
        ({"address_command": ["x"]}, "not both"),
        ({"domain": "@example.org"}, "after the @"),
        ({"admins": ["a@example.org b@example.org"]}, "one plain address"),
        ({"time_zone": "Mars/Olympus"}, "time_zone"),
        ({"time_zone": "America"}, "time_zone"),
        ({"templates": "/nonexistent"}, "cannot read"),
    ],
)
def test_bad_settings_are_refused_at_start(server, email, complaint):
    with pytest.raises(UsageError, match=complaint):
        notifications(server, **email)
