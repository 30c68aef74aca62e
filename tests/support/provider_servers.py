"""Gitea, Mailpit and Dovecot servers of the tests' own, on loopback."""

import grp
import os
import pwd
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import platformdirs
import pytest

from tests.support.job_servers import running
from tests.support.launcher import free_port, is_listening, not_as_root
from tests.support.world import eventually

USER, PASSWORD = "bot", "not-a-secret"
GITEA_PAGE_SIZE = 4

# Where .ci/run puts programs. Read on import, before a test has moved the user's folders.
_CACHE = platformdirs.user_cache_path("otel-effects")
# Gitea will not run as root, and Dovecot will not keep mail as root.
_ACCOUNT = pwd.getpwnam("nobody") if os.geteuid() == 0 else pwd.getpwuid(os.geteuid())

_GITEA = """
RUN_USER = {account}
WORK_PATH = {folder}
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = {public_url}/
OFFLINE_MODE = true
DISABLE_SSH = true
[database]
DB_TYPE = sqlite3
[security]
INSTALL_LOCK = true
[api]
MAX_RESPONSE_ITEMS = {page_size}
[indexer]
ISSUE_INDEXER_TYPE = db
[actions]
ENABLED = false
[cron.update_checker]
ENABLED = false
[log]
LEVEL = warn
"""
_DOVECOT = """
base_dir = {folder}/run
state_dir = {folder}/state
log_path = {folder}/log
protocols = imap
listen = 127.0.0.1
ssl = no
default_login_user = {account}
default_internal_user = {account}
default_internal_group = {group}
first_valid_uid = 1
mail_location = maildir:{folder}/mail
passdb {{
  driver = static
  args = password={password}
}}
userdb {{
  driver = static
  args = uid={account} gid={group} home={folder}
}}
namespace inbox {{
  inbox = yes
  mailbox Sent {{
    auto = create
  }}
}}
service anvil {{
  chroot =
}}
service imap-login {{
  chroot =
  inet_listener imap {{
    port = {port}
  }}
}}
"""


def _program(name):
    found = shutil.which(name) or shutil.which(_CACHE / name / "bin" / name)
    if not found:
        pytest.skip(f"{name} is not installed; .ci/run shows how to get it")
    return found


@contextmanager
def _home():
    """A folder for a server that is not root, and the options that start it there."""
    with tempfile.TemporaryDirectory(prefix="otel-effects-", ignore_cleanup_errors=True) as folder:
        env = {"PATH": os.defpath, "HOME": folder, "USER": _ACCOUNT.pw_name}
        options = {"cwd": folder, "env": env}
        if os.geteuid() == 0:
            os.chown(folder, _ACCOUNT.pw_uid, _ACCOUNT.pw_gid)
        yield Path(folder), options


@contextmanager
def _serving(command, *ports, **options):
    with running(command, **options) as server:
        eventually(lambda: server.poll() is not None or all(map(is_listening, ports)))
        assert server.poll() is None, f"{command} did not start"
        yield


@contextmanager
def gitea(public_url):
    """Gives its port and a token of `USER`. Its links name `public_url`, as behind a proxy."""
    installed, port = _program("gitea"), free_port()
    with _home() as (folder, options):
        program = shutil.copy(installed, folder)  # Root's cache folder is closed to others.
        config = folder / "app.ini"
        settings = {"port": port, "public_url": public_url, "page_size": GITEA_PAGE_SIZE}
        config.write_text(_GITEA.format(account=_ACCOUNT.pw_name, folder=folder, **settings))
        shutil.chown(config, _ACCOUNT.pw_uid)  # Gitea adds its secrets to the file.

        def manage(*arguments):
            command = not_as_root(_ACCOUNT.pw_name, [program, "--config", config, *arguments])
            finished = subprocess.run(command, capture_output=True, text=True, **options)
            assert finished.returncode == 0, finished.stdout + finished.stderr
            return finished.stdout

        manage("migrate")
        account = ["--username", USER, "--password", PASSWORD, "--email", "bot@example.com"]
        manage("admin", "user", "create", *account, "--must-change-password=false")
        token = manage("admin", "user", "generate-access-token", "--username", USER, "--raw")
        command = not_as_root(_ACCOUNT.pw_name, [program, "--config", config, "web"])
        with _serving(command, port, **options):
            yield port, token.split()[-1]


@contextmanager
def mailpit(folder):
    """Gives its SMTP port and its HTTP port."""
    smtp, http = free_port(), free_port()
    command = [_program("mailpit"), "--smtp", f"127.0.0.1:{smtp}", "--listen", f"127.0.0.1:{http}"]
    command += ["--database", folder / "mailpit.db", "--disable-version-check"]
    with _serving([*command, "--smtp-disable-rdns", "--quiet"], smtp, http, env={}):
        yield smtp, http


@contextmanager
def dovecot():
    """Gives its IMAP port. The settings are those of Dovecot 2.3."""
    program, port = shutil.which("dovecot", path="/usr/sbin"), free_port()
    if not program or not Path("/usr/lib/dovecot/imap").exists():
        pytest.skip("dovecot-imapd is not installed")
    with _home() as (folder, options):
        names = {"account": _ACCOUNT.pw_name, "group": grp.getgrgid(_ACCOUNT.pw_gid).gr_name}
        config = folder / "dovecot.conf"
        config.write_text(_DOVECOT.format(folder=folder, port=port, password=PASSWORD, **names))
        shutil.chown(config, _ACCOUNT.pw_uid)
        command = not_as_root(_ACCOUNT.pw_name, [program, "-F", "-c", config])
        with _serving(command, port, **options):
            yield port
