"""Where the tools keep things in a sandbox, and the variables and stand-ins that tell them so."""

import functools
from pathlib import Path

from codeact_cli.sandbox.backends import FOLDERS
from codeact_cli.sandbox.spec import SandboxSpec
from codeact_cli.wire.messages import AUTHORITIES

MOUNTED_TOP = "/opt/project"  # lasts for the workspace
REMOTE_TOP = f"{FOLDERS.scratch}/project"  # takes its place where nothing can be mounted
TOOLCHAINS = "/opt/toolchains"  # is shared by all workspaces, and read-only
SCRIPTS = f"{FOLDERS.scratch}/project-scripts"
_BUNDLE = f"{FOLDERS.scratch}/{AUTHORITIES}"
_BUNDLE_VARIABLES = """SSL_CERT_FILE REQUESTS_CA_BUNDLE CURL_CA_BUNDLE PIP_CERT GIT_SSL_CAINFO
    CARGO_HTTP_CAINFO NODE_EXTRA_CA_CERTS CONDA_SSL_VERIFY"""
_LASTING = {
    "~/.cache": "cache",
    "~/.local/bin": "bin",
    "~/.local/share": "local-share",
    "~/.cargo": "cargo",
    "~/go": "go",
    "~/.npm": "npm",
    "~/.yarn": "yarn",
    "~/.m2/repository": "maven",
    "~/.gradle": "gradle",
}
# A download may wait for the user's answer, and for the gateway's first look at an index.
_PATIENT = {
    **dict.fromkeys(["PIP_TIMEOUT", "UV_HTTP_TIMEOUT", "CARGO_HTTP_TIMEOUT"], "900"),
    **dict.fromkeys(["POETRY_REQUESTS_TIMEOUT", "PDM_REQUEST_TIMEOUT", "BUNDLE_TIMEOUT"], "900"),
    "UV_HTTP_CONNECT_TIMEOUT": "900",
    # npm would otherwise take over a minute to give up on an index that is down.
    **dict.fromkeys(
        ["npm_config_fetch_retry_mintimeout", "npm_config_fetch_retry_maxtimeout"], "2000"
    ),
}
# No tool may look for news, ask a question, or fetch another version of itself.
_QUIET = {
    "npm_config_update_notifier": "false",
    "npm_config_audit": "false",
    "npm_config_fund": "false",
    "npm_config_yes": "true",
    "npm_config_manage_package_manager_versions": "false",
    "YARN_ENABLE_TELEMETRY": "0",
    "YARN_ENABLE_IMMUTABLE_INSTALLS": "false",
    "GOTOOLCHAIN": "local",
    "UV_PYTHON_DOWNLOADS": "never",
    "PDM_CHECK_UPDATE": "false",
    "PYTHON_KEYRING_BACKEND": "keyring.backends.null.Keyring",
    "MAMBA_ALWAYS_YES": "true",
    "BUNDLE_SILENCE_ROOT_WARNING": "1",
    "BUNDLE_VERSION": "system",
    "CMAKE_POLICY_VERSION_MINIMUM": "3.5",  # or CMake 4 would refuse older projects
}
_JAVA_PROXY = " ".join(
    f"-D{scheme}.proxyHost=127.0.0.1 -D{scheme}.proxyPort=$PROXY_PORT"
    for scheme in ("http", "https")
)
# `uv run` takes the environment as it is, which is also the one place to install to.
_UV = f"""#!/bin/bash
[[ $1 == run && $VIRTUAL_ENV == "$UV_PROJECT_ENVIRONMENT" ]] && export UV_NO_SYNC=1
for word; do shift; [[ $word == --system ]] || set -- "$@" "$word"; done
for uv in $(type -ap uv); do [[ $uv == {SCRIPTS}/* ]] || exec "$uv" "$@"; done
echo "This image has no uv. Use pip." >&2; exit 127
"""
# Where a server is installed, sandbox/one_user.c has the command believe that it is that user.
_SUDO = """#!/bin/bash
user=root
while [[ $1 == -* ]]; do
  case $1 in -u|-[!-]*u|--user) shift; user=$1 ;; -g) shift ;; esac; shift
done
exec env "USER=$user" "CODEACT_USER=$(id -u "$user"):$(id -g "$user")" "$@"
"""


def venv_in(top: str) -> str:
    return f"{top}/python/venv"


def layout(top: str, authority: str) -> SandboxSpec:
    """Return what every sandbox of a workspace has, whatever its project turns out to be."""
    venv = venv_in(top)
    java = f"-Duser.home={FOLDERS.scratch}/home -Djavax.net.ssl.trustStore={top}/java-trust"
    variables = {
        **_PATIENT,
        **_QUIET,
        **dict.fromkeys(_BUNDLE_VARIABLES.split(), _BUNDLE),
        "CODEACT_PROJECT": top,
        "CODEACT_AUTHORITY": f"{SCRIPTS}/authority.pem",
        "CODEACT_CHORES": f"{SCRIPTS}/chores.py",
        "CODEACT_PYTHON": f"{top}/python/other-version",
        "VIRTUAL_ENV": venv,
        "UV_PROJECT_ENVIRONMENT": venv,
        "UV_LINK_MODE": "copy",  # or an edit to a package would reach uv's cache
        "MAMBA_ROOT_PREFIX": f"{top}/conda/root",
        "CARGO_TARGET_DIR": f"{top}/target",
        "GOFLAGS": "-modcacherw",
        "GEM_HOME": f"{top}/gems",
        "npm_config_prefix": top,
        "npm_config_store_dir": f"{top}/local-share/pnpm",
        "YARN_NODE_LINKER": "node-modules",
        "YARN_INSTALL_STATE_PATH": f"{top}/yarn/install-state.gz",
        "YARN_HTTP_PROXY": "http://127.0.0.1:$PROXY_PORT",
        "YARN_HTTPS_PROXY": "http://127.0.0.1:$PROXY_PORT",
        "MAVEN_OPTS": java,
        "GRADLE_OPTS": f"{java} {_JAVA_PROXY} -Dhttp.nonProxyHosts= -Dorg.gradle.daemon=false",
    }
    folders = ("conda/env/bin", "tools", "gems/bin", "cargo/bin", "go/bin")
    return SandboxSpec(
        variables=variables,
        read_only_variables={
            "XDG_CACHE_HOME": f"{FOLDERS.scratch}/cache",
            "npm_config_cache": f"{FOLDERS.scratch}/cache/npm",
            "CARGO_TARGET_DIR": f"{FOLDERS.scratch}/cache/target",
        },
        files={**_scripts(), variables["CODEACT_AUTHORITY"]: authority},
        links={link: f"{top}/{folder}" for link, folder in _LASTING.items()},
        path=(f"{SCRIPTS}/bin", f"{venv}/bin", *(f"{top}/{folder}" for folder in folders)),
        authority=authority,
    )


@functools.cache
def _scripts() -> dict[str, str]:
    def source(name: str) -> str:
        return (Path(__file__).with_name("scripts") / name).read_text(encoding="utf-8")

    return {
        f"{SCRIPTS}/codeact_startup.py": source("startup.py"),
        f"{SCRIPTS}/chores.py": source("chores.py"),
        f"{SCRIPTS}/bin/uv": _UV,
        f"{SCRIPTS}/bin/sudo": _SUDO,
        f"{SCRIPTS}/bin/apt-get": source("apt_get.py"),
        f"{SCRIPTS}/bin/apt": source("apt_get.py"),
    }
