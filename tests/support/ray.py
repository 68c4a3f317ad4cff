"""Running Ray so that it calls nobody. Do so in a network namespace all the same."""


def offline(home, one_host=False):
    """Return the variables that keep Ray from reporting usage and from asking for a cloud's metadata.

    On several hosts, give each node its address: Ray would find it by way of a public name server.
    """
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    variables = {"HOME": str(home), "RAY_USAGE_STATS_ENABLED": "0"}
    if one_host:
        variables["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # on any system, it then takes the loopback address
    return variables
