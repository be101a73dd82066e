"""What the Kubernetes back end asks the cluster to make."""

import random
from typing import Any

from codeact_cli.config.sections import SandboxConfig
from codeact_cli.sandbox.backends import FOLDERS, LAUNCH, MAX_PROCESSES

_DEADLINE = 24 * 3600
_ISOLATED = {"codeact-network": "none"}
POLICY = "codeact-deny-all"
DENY_ALL = {
    "metadata": {"name": POLICY, "labels": {"codeact": "policy"}},
    "spec": {"podSelector": {"matchLabels": _ISOLATED}, "policyTypes": ["Ingress", "Egress"]},
}


def pod_manifest(
    name: str, image: str, python_source: str, config: SandboxConfig
) -> dict[str, Any]:
    # A pod has no limit on processes, but a user has. So each pod gets a user of its own.
    user = random.randrange(100_000, 2_000_000)
    cpus = config.cpus or 4
    volumes = {
        "/workspace": {},
        "/var/tmp": {},
        "/tmp": {"medium": "Memory", "sizeLimit": str(config.memory // 4)},
        FOLDERS.runtime: {"medium": "Memory", "sizeLimit": "64Mi"},
    }
    container = {
        "name": "sandbox",
        "image": image,
        "imagePullPolicy": "IfNotPresent",
        # Kubernetes would expand $(NAME), and reads $$ as one dollar.
        "command": [
            part.replace("$", "$$")
            for part in ("bash", "-c", f"ulimit -u {MAX_PROCESSES}{LAUNCH}", python_source)
        ],
        "workingDir": FOLDERS.workspace,
        "stdin": True,
        "stdinOnce": True,
        "resources": {
            "limits": {"memory": str(config.memory), "cpu": f"{cpus:g}"},
            "requests": {
                "memory": str(min(config.memory, 256 << 20)),
                "cpu": f"{min(cpus, 0.1):g}",
            },
        },
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        "volumeMounts": [{"name": f"v{n}", "mountPath": path} for n, path in enumerate(volumes)],
    }
    labels = {"codeact": "sandbox", **(_ISOLATED if config.network == "none" else {})}
    return {
        "metadata": {"name": name, "labels": labels},
        "spec": {
            "containers": [container],
            "volumes": [
                {"name": f"v{n}", "emptyDir": kind} for n, kind in enumerate(volumes.values())
            ],
            "restartPolicy": "Never",
            "activeDeadlineSeconds": _DEADLINE,
            "terminationGracePeriodSeconds": 1,
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "runtimeClassName": config.runtime_class,
            "securityContext": {
                "runAsNonRoot": True,
                "runAsUser": user,
                "runAsGroup": user,
                "fsGroup": user,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
        },
    }


def job_manifest(of_pod: dict[str, Any]) -> dict[str, Any]:
    """Only through a job does the cluster itself remove a pod that has ended."""
    once = {"backoffLimit": 0, "activeDeadlineSeconds": _DEADLINE, "ttlSecondsAfterFinished": 5}
    return {"metadata": of_pod["metadata"], "spec": {"template": of_pod, **once}}
