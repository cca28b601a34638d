"""Real Ray clusters. Each is started by `connect`, which keeps it on loopback and silent."""

import ipaddress
import os
import signal
import tempfile
from contextlib import suppress
from functools import partial

import psutil
import pytest
from runs import faults
from runs.commands import Command, wait_for


@pytest.fixture
def env():
    # Short, since it holds sockets.
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as folder:
        yield {
            "RAY_TMPDIR": folder,
            "HOME": folder,
            "RAY_OVERRIDE_RESOURCES": '{"CPU": 2}',
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
        }


def family_on_loopback(command):
    """The command's processes, once it is seen that they listen and talk on loopback only."""
    driver = psutil.Process(command.process.pid)
    family, addresses = [driver, *driver.children(recursive=True)], set()
    for process in family:
        with suppress(psutil.NoSuchProcess):
            assert "dashboard.py" not in " ".join(process.cmdline())
            for socket in process.net_connections():
                addresses |= {
                    (process.name(), end.ip) for end in (socket.laddr, socket.raddr) if end
                }
    assert addresses
    for name, address in addresses:
        assert ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback, (name, address)
    return family


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True


def test_two_workers_give_the_same_results_though_one_is_killed(transfer, env):
    with transfer.start("run", "--ray", "local", env=env) as command:
        command.until((transfer.folder / "study.yaml").exists)
        family = family_on_loopback(command)
        workers = [one for one in family if not is_gone(one) and "_Remote" in one.cmdline()[0]]
        assert len(workers) == 2

        def training():
            busy = workers[0].cmdline()[0].endswith(".run")
            return busy and any(transfer.out.glob("_store/checkpoint/*/3-*"))

        command.until(training)
        workers[0].kill()
        command.until((transfer.folder / "adapters").exists)
        with suppress(psutil.NoSuchProcess):
            family += family[0].children(recursive=True)
        command.ends()
    assert transfer.differences() == []
    wait_for(lambda: all(map(is_gone, family)))


def test_a_cluster_is_joined_checked_and_ends_with_its_owner(erasure, env, tmp_path):
    held = tmp_path / "held"
    with Command("status", prepare=[partial(faults.hold_a_cluster, held)], env=env) as holder:
        holder.until((held / "address").exists)
        family, join = family_on_loopback(holder), ("--ray", (held / "address").read_text())

        # This path names another folder in each process, as a local disk does on each node.
        unshared, move = ("--out", "/proc/self/cwd/unshared"), partial(os.chdir, tmp_path)
        refused = erasure.start("run", *join, *unshared, prepare=[move], env=env)
        assert "2 of 2 workers cannot see" in refused.ends(2)

        with erasure.start("run", *join, env=env) as command:
            command.until((erasure.folder / "study.yaml").exists)
            family_on_loopback(command)
            command.ends()
        assert erasure.differences() == []

        agents = [one for one in family if not is_gone(one) and "Agent" in one.cmdline()[0]]
        os.kill(holder.process.pid, signal.SIGKILL)
        # Ray's two agents try for a minute to report this before they end. They hold no GPU.
        wait_for(lambda: all(is_gone(one) for one in family if one not in agents))
        for agent in agents:
            with suppress(psutil.NoSuchProcess):
                agent.kill()
