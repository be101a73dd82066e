"""Runs in mini-swe-agent's own environment. Arguments: TASK API_BASE IMAGE.

It has the prompts of the `mini` command, but not its terminal interface, which is slower to load.
"""

import sys

from minisweagent.agents.default import DefaultAgent
from minisweagent.config import get_config_from_spec
from minisweagent.environments.docker import DockerEnvironment
from minisweagent.models.litellm_model import LitellmModel


def main(task: str, api_base: str, image: str) -> None:
    config = get_config_from_spec("mini.yaml")
    config["model"]["model_kwargs"].update(api_base=api_base, api_key="none")
    model = LitellmModel(
        model_name="hosted_vllm/scripted", cost_tracking="ignore_errors", **config["model"]
    )
    # It stops its container after it has exited. Without a grace period, that is over
    # before the next agent's run.
    run_args = ["--rm", "--stop-timeout=0"]
    environment = DockerEnvironment(image=image, run_args=run_args, **config["environment"])
    result = DefaultAgent(model, environment, **config["agent"]).run(task)
    assert result["exit_status"] == "Submitted", result


if __name__ == "__main__":
    main(*sys.argv[1:])
