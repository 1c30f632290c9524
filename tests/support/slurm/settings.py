"""The lab's Slurm config files."""

GRES_CONF = "Name=gpu Type=h100 File=/dev/nvidia[0-3]"
CGROUP_CONF = "CgroupPlugin=cgroup/v1\nConstrainDevices=yes\nConstrainRAMSpace=yes"


def hosts(node_addr):
    return "127.0.0.1 localhost head\n" + ("" if node_addr else "127.0.0.11 node1\n127.0.0.12 node2\n")


def slurm_conf(lab, *, accounting, cpus, gres, extra, node_addr=False, threads=1):
    settings = {
        "ClusterName": "lab",
        "SlurmctldHost": "head",
        "SlurmUser": "root",
        "AuthInfo": f"socket={lab}/munge.sock",
        "StateSaveLocation": f"{lab}/state",
        "SlurmdSpoolDir": "/run/slurmd",
        "SlurmctldPidFile": f"{lab}/slurmctld.pid",
        "SlurmctldLogFile": f"{lab}/slurmctld.log",
        "SlurmdLogFile": f"{lab}/slurmd-%n.log",
        "MailProg": "/bin/true",
        "ProctrackType": "proctrack/cgroup",
        "TaskPlugin": "task/cgroup",
        "JobAcctGatherType": "jobacct_gather/cgroup",
        "PrologFlags": "Contain",
        "SelectType": "select/cons_tres",
        "SelectTypeParameters": "CR_CPU_Memory",
        "SlurmdParameters": "config_overrides",
        "SchedulerParameters": "batch_sched_delay=0,sched_interval=1,bf_interval=1",
        "DefMemPerCPU": "256",
        "KillWait": "2",
        "GresTypes": ",".join(dict.fromkeys(part.partition(":")[0] for part in gres.split(","))),
    }
    if accounting:
        settings |= {
            "AccountingStorageType": "accounting_storage/slurmdbd",
            "AccountingStorageHost": "head",
            "AccountingStoragePass": f"{lab}/munge.sock",
            "AccountingStorageTRES": "gres/gpu",
            "AccountingStoreFlags": "job_comment",
        }
    nodes = [f"NodeName=node{n}{f' NodeAddr=127.0.0.1{n}' * node_addr} Port=682{n}" for n in (1, 2)]
    if threads > 1:
        nodes = [f"{node} Sockets=1 CoresPerSocket={cpus // threads} ThreadsPerCore={threads}" for node in nodes]
    replaced = {line.partition("=")[0] for line in extra}
    return "\n".join(
        [
            *(f"{key}={value}" for key, value in settings.items() if key not in replaced),
            *(f"{node} CPUs={cpus} RealMemory=8000 Gres={gres}" for node in nodes),
            "PartitionName=gpu Nodes=ALL Default=YES MaxTime=1-00:00:00",
            "PartitionName=debug Nodes=ALL MaxTime=1:00:00",
            *extra,
        ]
    )


def slurmdbd_conf(lab):
    return "\n".join(
        [
            f"AuthInfo=socket={lab}/munge.sock",
            "DbdHost=head",
            "SlurmUser=root",
            f"LogFile={lab}/slurmdbd.log",
            "StorageType=accounting_storage/mysql",
            "StorageHost=127.0.0.1",
            "StorageUser=root",
        ]
    )
