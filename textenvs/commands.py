"""The commands that need only the environments."""

import json as json_module

from textenvs.registry import list_envs


def list_command(*, json: bool = False) -> None:
    """List the environments with their traits.

    Args:
        json: Print a JSON list.
    """
    envs = list_envs()
    if json:
        print(json_module.dumps(envs, indent=2))
        return
    rows = [("id", "kind", "dynamics", "chance", "over time", "observed", "spaces")]
    rows += [
        (
            env["id"],
            env["kind"],
            "known" if env["known_dynamics"] else "unknown",
            "deterministic" if env["deterministic"] else "stochastic",
            "homogeneous" if env["time_homogeneous"] else "varying",
            "fully" if env["fully_observed"] else "partly",
            f"{env['observation_space']} -> {env['action_space']}",
        )
        for env in envs
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
