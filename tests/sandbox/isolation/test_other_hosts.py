"""Hosts that lack some of what the sandbox would like to use."""

import contextlib
import json
import shutil
import subprocess
import sys

import pytest

from kernelproof_sandbox.isolation import landlock
from kernelproof_sandbox.isolation.folders import temporary_folder
from kernelproof_sandbox.isolation.forkserver import ForkServer
from kernelproof_sandbox.isolation.policy import Policy
from kernelproof_sandbox.worker.doctor import tool_capabilities
from tests.sandbox.isolation.test_confinement import ALLOWED
from tests.service.processes import ROOT

# As under gVisor, mount_setattr and pidfd_open do not exist, and there is no Landlock.
WITHOUT_MOUNT_SETATTR = """
import errno, pathlib, sys
import pyseccomp
from kernelproof_sandbox.isolation.folders import temporary_folder
from kernelproof_sandbox.isolation.forkserver import ForkServer
from kernelproof_sandbox.isolation.policy import Policy

rules = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
rules.add_rule(pyseccomp.ERRNO(errno.ENOSYS), 442)
rules.add_rule(pyseccomp.ERRNO(errno.ENOSYS), "pidfd_open")
rules.load()
server = ForkServer([], (), ["landlock"])
with temporary_folder() as folder, temporary_folder() as parent:
    (shared := parent / "with a space").mkdir()
    shared.chmod(0o777)
    code = f"open({str(shared / 'new')!r}, 'w')"
    reply = server.call("builtins:exec", code, Policy(folder, (shared,)), 60)
    print(server.layers, reply.exit_info.output)
server.close()
"""
CONNECT_TO_ITSELF = """
import socket
for address in ("own-socket", "\\0" + str(id(socket))):
    with socket.create_server(address, family=socket.AF_UNIX):
        socket.socket(socket.AF_UNIX).connect(address)
print("connected")
"""


def test_without_mount_setattr_shared_files_are_still_read_only(fork_server):
    if "namespaces" not in fork_server.layers:
        pytest.skip("needs namespaces")
    output = subprocess.check_output([sys.executable, "-c", WITHOUT_MOUNT_SETATTR], text=True)
    assert "'namespaces'" in output and "Read-only file system" in output


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("runsc"), reason="needs gVisor, of 2024 or later")
def test_under_gvisor_a_trial_reaches_only_its_own(tmp_path):
    # The probe must not have a process ID so low that a sandbox's own process has it too.
    probe = "seq 300 | xargs -n1 true; $0 -m tests.sandbox.isolation.access_probe trial"
    gvisor = ["runsc", "--network=none", "--ignore-cgroups", f"--root={tmp_path}", "do", "--quiet"]
    output = subprocess.check_output([*gvisor, "/bin/sh", "-c", probe, sys.executable], cwd=ROOT)
    roles = ["kernel", "reference", "compiler"]
    assert json.loads(output)["confined"] == dict.fromkeys(roles, ALLOWED)


@pytest.mark.skipif(landlock.get_abi_version() < landlock.SOCKETS_ABI, reason="needs Linux 7.1")
def test_without_namespaces_a_sandbox_can_connect_to_its_own_sockets():
    server = ForkServer([], (), ["namespaces"])
    with contextlib.closing(server), temporary_folder() as folder:
        reply = server.call("builtins:exec", CONNECT_TO_ITSELF, Policy(folder), 60)
    assert reply.exit_info.output.strip() == "connected"


def test_doctor_says_when_the_sandbox_stops_nvidias_tools(monkeypatch):
    monkeypatch.setattr(landlock, "get_abi_version", lambda: landlock.SOCKETS_ABI - 1)
    stopped = tool_capabilities(["landlock", "seccomp"])
    assert len(stopped) == 2 and all("user namespaces" in each.fix for each in stopped)
    assert not any(
        "connects" in each.detail for each in tool_capabilities(["namespaces", "seccomp"])
    )
