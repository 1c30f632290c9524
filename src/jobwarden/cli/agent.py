"""`jobwarden agent`."""

import logging
import resource
from contextlib import ExitStack, closing
from pathlib import Path

import click
from msgspec.structs import replace

from jobwarden.agent.agent import Agent
from jobwarden.agent.cgroup_jobs import CgroupJobs
from jobwarden.agent.release import ReleasableGpus
from jobwarden.agent.server import MetricsServer
from jobwarden.cli.options import config_option
from jobwarden.config.agent import AgentConfig
from jobwarden.config.loader import load
from jobwarden.model.errors import JobwardenError
from jobwarden.model.settings import Address
from jobwarden.probes.gpu_sources import open_gpu_source
from jobwarden.schedulers.connect import connect, connect_node, detect_kind
from jobwarden.system.clock import SystemClock
from jobwarden.system.daemon import log_to_stderr, run_daemon
from jobwarden.system.files import sole_use_of

log = logging.getLogger(__name__)

_ENOUGH_FILES = 65536


@click.command("agent")
@config_option
@click.option("--listen", type=Address.parse, metavar="HOST:PORT", help="Where to serve /metrics. Default: :9821.")
@click.option("--state-dir", metavar="D", help="Where the counters outlast a restart.")
def command(config_path: Path | None, listen: Address | None, state_dir: str | None) -> None:
    """Measure this node's jobs and serve the figures on /metrics."""
    config = load(config_path, AgentConfig)
    config = replace(config, listen=listen or config.listen, state_dir=state_dir or config.state_dir)
    log_to_stderr()
    _allow_many_open_files()
    with ExitStack() as stack:
        _claim_state_dir(stack, Path(config.state_dir))
        agent = _build(config)
        server = stack.enter_context(closing(MetricsServer(config, agent.answer)))
        agent.start()
        stack.callback(agent.close)
        server.start()
        log.info("measuring the jobs of %s; /metrics is on port %d", agent.node, server.port)
        run_daemon(agent, server.reload_secrets)


def _build(config: AgentConfig) -> Agent:
    node = connect_node(config)
    jobs, gpus = CgroupJobs(config, node), open_gpu_source()
    return Agent(
        config,
        jobs=jobs,
        unmeasured=jobs.unmeasured,
        gpus=ReleasableGpus(gpus, Path(config.state_dir), SystemClock().boot()),
        scheduler=connect(config.scheduler) if detect_kind(config.scheduler) else None,
        facts=node,
        gpu_interface=gpus.interface.lower(),
    )


def _claim_state_dir(stack: ExitStack, directory: Path) -> None:
    """A second agent is refused. A directory that cannot be written only costs the counters at a restart."""
    try:
        stack.enter_context(sole_use_of(directory, "agent"))
    except JobwardenError as error:
        if not isinstance(error.__cause__, OSError):
            raise
        log.warning("%s; choose another with --state-dir", error)


def _allow_many_open_files() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _ENOUGH_FILES)), hard))
