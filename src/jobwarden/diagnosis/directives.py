"""How to ask each scheduler for what the advice recommends. Commands and directives stand in backticks."""

from typing import NamedTuple


class Directives(NamedTuple):
    """Templates. `{each}` is a number per node, and `{total}` one for the job."""

    no_gpu: str
    gpus: str
    gpu_slice: str
    cpus: str
    one_cpu: str
    nodes: str
    launch: str
    binding: str
    memory: str = ""
    time: str = ""


DIRECTIVES = {
    "slurm": Directives(
        no_gpu="remove `--gres=gpu` or `--gpus` from the job",
        gpus="`#SBATCH --gres=gpu:{each}`",
        gpu_slice="`sinfo -o %G` lists the types for `#SBATCH --gres=gpu:TYPE:1`",
        cpus="`#SBATCH --cpus-per-task={each}` for one task a node, or `#SBATCH --ntasks={total}` for MPI",
        one_cpu="`#SBATCH --ntasks=1 --cpus-per-task=1`",
        nodes="`#SBATCH --nodes={total}`",
        launch="srun --ntasks-per-node=1",
        binding="`srun --cpus-per-task={each} --cpu-bind=none`",
        memory="`#SBATCH --mem={gigabytes}G`",
        time="`#SBATCH --time={hours}:{minutes:02}:00`",
    ),
    "lsf": Directives(
        no_gpu="remove `-gpu` from the job",
        gpus='`#BSUB -gpu "num={each}"`',
        gpu_slice='`bhosts -gpu` lists the models; `#BSUB -gpu "num=1:mig=1"` asks for a slice',
        cpus='`#BSUB -n {total} -R "span[ptile={each}]"`',
        one_cpu="`#BSUB -n 1`",
        nodes='`#BSUB -n {cpus} -R "span[{span}]"`',
        launch='blaunch -z "$(uniq $LSB_DJOB_HOSTFILE | xargs)"',
        binding='`#BSUB -R "affinity[core(1)]"`',
        memory='`#BSUB -M {gigabytes}GB -R "rusage[mem={gigabytes}GB/host]"`',
        time="`#BSUB -W {hours}:{minutes:02}`",
    ),
    "": Directives(
        no_gpu="leave it to others with `CUDA_VISIBLE_DEVICES=`",
        gpus="`CUDA_VISIBLE_DEVICES={indexes}`",
        gpu_slice="`nvidia-smi -L` lists this machine's GPUs and slices",
        cpus="`OMP_NUM_THREADS={total}`, or that many in a cluster job",
        one_cpu="run several such commands side by side, as with `xargs -P`",
        nodes="",
        launch="",
        binding="`taskset -c 0-{last} COMMAND`",
    ),
}
