"""The one table of schedulers. The code for each is in schedulers/, in a folder with the name of its key."""

from typing import TYPE_CHECKING, Literal, NamedTuple

from jobwarden.model.gpu_names import Vendor


class Directives(NamedTuple):
    """How to ask for what a finding recommends, with commands in backticks.

    Each is a template. `{each}` is a number per node, and `{total}` one for the job.
    """

    no_gpu: str
    gpus: str
    smaller_gpu: str
    cpus: str
    one_cpu: str
    nodes: str
    launch: str
    binding: str
    memory: str = ""
    memory_in_megabytes: str = ""
    time: str = ""
    mig_slice: str = ""  # where it differs from `smaller_gpu`


class SchedulerFacts(NamedTuple):
    title: str
    command: str  # the scheduler counts as installed if this is on PATH
    job_variable: str  # holds `Job.raw_id` inside a job
    state_command: tuple[str, ...]  # followed by an id, prints the state of that job or of each of its tasks
    directives: Directives
    task_variables: tuple[str, str] = ("", "")  # an array's id and a task's number, where a raw id can name an array
    clusters_variable: str = ""  # sends a user's commands to other clusters
    release: str = ""  # with an id, releases a held job or an array's held tasks
    signals_steps: bool = False  # a signal reaches either the steps or the script, and not every process
    has_reservations: bool = False  # whether `Job.reservation` is filled in
    tells_default_memory: bool = False  # whether `Job.default_memory` is


# In the order of detection. Slurm is first, since it ships look-alikes of LSF's commands.
SCHEDULERS = {
    "slurm": SchedulerFacts(
        title="Slurm",
        command="squeue",
        job_variable="SLURM_JOB_ID",
        task_variables=("SLURM_ARRAY_JOB_ID", "SLURM_ARRAY_TASK_ID"),
        state_command=("squeue", "--noheader", "--format=%T", "--jobs"),
        clusters_variable="SLURM_CLUSTERS",
        release="scontrol release",
        signals_steps=True,
        has_reservations=True,
        tells_default_memory=True,
        directives=Directives(
            no_gpu="remove `--gres=gpu` or `--gpus` from the job",
            gpus="`#SBATCH --gres=gpu:{each}`",
            smaller_gpu="`sinfo -o %G` lists the types for `#SBATCH --gres=gpu:TYPE:1`",
            cpus="`#SBATCH --cpus-per-task={each}` for one task a node, or `#SBATCH --ntasks={total}` for MPI",
            one_cpu="`#SBATCH --ntasks=1 --cpus-per-task=1`",
            nodes="`#SBATCH --nodes={total}`",
            launch="srun --ntasks-per-node=1",
            binding="`srun --cpus-per-task={each} --cpu-bind=none`",
            memory="`#SBATCH --mem={gigabytes}G`",
            memory_in_megabytes="`#SBATCH --mem={megabytes}M`",
            time="`#SBATCH --time={hours}:{minutes:02}:00`",
        ),
    ),
    "lsf": SchedulerFacts(
        title="LSF",
        command="bjobs",
        job_variable="LSB_BATCH_JID",
        state_command=("bjobs", "-json", "-o", "stat"),
        release="bresume",
        directives=Directives(
            no_gpu="remove `-gpu` from the job",
            gpus='`#BSUB -gpu "num={each}"`',
            smaller_gpu='`bhosts -gpu` lists the models for `#BSUB -gpu "num=1:gmodel=MODEL"`',
            mig_slice='`bhosts -gpu` lists the models; `#BSUB -gpu "num=1:mig=1"` asks for a slice',
            cpus='`#BSUB -n {total} -R "span[ptile={each}]"`',
            one_cpu="`#BSUB -n 1`",
            nodes='`#BSUB -n {cpus} -R "span[{span}]"`',
            launch='blaunch -z "$(uniq $LSB_DJOB_HOSTFILE | xargs)"',
            binding='`#BSUB -R "affinity[core(1)]"`',
            memory='`#BSUB -M {gigabytes}GB -R "rusage[mem={gigabytes}GB/host]"`',
            memory_in_megabytes='`#BSUB -M {megabytes}MB -R "rusage[mem={megabytes}MB/host]"`',
            time="`#BSUB -W {hours}:{minutes:02}`",
        ),
    ),
}

DEFAULT_SCHEDULER = "slurm"  # assumed where none is configured or installed
NONE_ON_PATH = f"neither {' nor '.join(f'{each.command} ({each.title})' for each in SCHEDULERS.values())} is on PATH"


def without_scheduler(vendor: Vendor) -> Directives:
    """For `jobwarden run`."""
    return Directives(
        no_gpu=f"leave it to others with `{vendor.visible_devices}=`",
        gpus=f"`{vendor.visible_devices}={{indexes}}`",
        smaller_gpu=vendor.list_gpus,
        cpus="`OMP_NUM_THREADS={total}`, or that many in a cluster job",
        one_cpu="run several such commands side by side, as with `xargs -P`",
        nodes="",
        launch="",
        binding="`taskset -c 0-{last} COMMAND`",
    )


if TYPE_CHECKING:
    SchedulerKind = str
else:  # so that the config loader lists the choices; mypy cannot follow a computed Literal
    SchedulerKind = Literal[tuple(SCHEDULERS)]
