"""The ecosystems. Each is a row that says how to recognise a project, and which tools to run."""

from dataclasses import dataclass, replace
from typing import NamedTuple


class Place(NamedTuple):
    """Where a project may say something."""

    file: str
    key: str = ""  # dotted, for JSON and TOML; a file without a key need only be there
    pattern: str = r"(?s)(.*)"  # its group is what is said
    is_minimum: bool = False  # so that a later version will do


@dataclass(frozen=True)
class Tool:
    name: str  # of its package on conda-forge
    program: str
    versions: tuple[Place, ...] = ()  # are read after `.tool-versions` and mise's files
    known_as: tuple[str, ...] = ()  # in those files, beside its name
    usual: str = ""  # the version to take if none is named, where the newest would not do


@dataclass(frozen=True)
class Ecosystem:
    """Commands are for bash. $CODEACT_PROJECT is the folder that lasts for the workspace."""

    language: str  # Of the rows of one language, a folder gets the first that fits.
    name: str
    manifests: tuple[str, ...]  # Any of these makes a folder a project of the language.
    marks: tuple[Place, ...] = ()  # If there are any, the row fits only where one is found.
    declarations: tuple[str, ...] = ()  # further files that say what to install
    locks: tuple[str, ...] = ()
    tools: tuple[Tool, ...] = ()
    programs: str = ""  # a pattern for those that reach an index
    set_up: str = ""  # runs before its tools are first used
    # These run in a copy of the project, whose own folder is $ORIGINAL. Each is tried only if the
    # one before has failed.
    install: tuple[str, ...] = ()
    probe: str = ""  # fetches something well known, which shows the hosts of the default index
    installed: tuple[str, ...] = ()  # folders in $CODEACT_PROJECT, in which an edit must not last
    caches: tuple[str, ...] = ()  # further folders there, which go when an edit is found
    test: str = ""
    advice: str = ""  # for the model


_RUST = Ecosystem(
    "Rust",
    "cargo",
    manifests=("Cargo.toml",),
    declarations=("*/Cargo.toml", "*/*/Cargo.toml", ".cargo/config.toml", ".cargo/config"),
    locks=("Cargo.lock",),
    tools=(
        Tool(
            "rust",
            "cargo",
            (
                Place("rust-toolchain.toml", "toolchain.channel"),
                Place("rust-toolchain", pattern=r'(?m)^(?:channel\s*=\s*")?([\w.-]+)"?\s*$'),
            ),
        ),
    ),
    programs="cargo",
    # The tests are built here, where no action's time runs. A build that fails is the model's task.
    # Without a lock that takes the copy, whose path must then stay in none of the project's crates.
    install=(
        """cargo fetch || exit
        if test -e "$ORIGINAL/Cargo.lock"; then cd -P "$ORIGINAL"; else is_copy=1; fi
        cargo test --no-run --locked
        test -z "$is_copy" ||
          cargo clean $(cargo tree --workspace --depth 0 | sed 's/ .*//; s/^./-p &/')""",
    ),
    probe="cargo init --vcs none --name probe && cargo add itoa && cargo fetch",
    installed=("cargo/registry/src", "cargo/git/checkouts"),
    caches=("cargo/registry", "target"),
    test="cargo test",
)

_GO = Ecosystem(
    "Go",
    "go",
    manifests=("go.mod", "go.work"),
    declarations=("*/go.mod",),
    locks=("go.sum", "go.work.sum", "*/go.sum"),
    tools=(
        Tool(
            "go",
            "go",
            (
                Place(".go-version"),
                Place("go.mod", pattern=r"(?m)^toolchain go(\S+)"),
                Place("go.work", pattern=r"(?m)^go (\S+)"),
                # Only from 1.21 on does this line name a toolchain.
                Place("go.mod", pattern=r"(?m)^go (1\.(?:2[1-9]|[3-9]\d)\S*)"),
            ),
            known_as=("golang",),
        ),
    ),
    programs="go",
    # The first build compiles the standard library, which would use up much of an action's time.
    install=(
        """test -d vendor || go mod download || exit
        cd -P "$ORIGINAL"; timeout 60 go test -exec=true ./... || true""",
    ),
    probe="go mod init probe && go get golang.org/x/sync",
    installed=("go/pkg/mod",),
    test="go test ./...",
)

_NODE = Tool(
    "nodejs",
    "node",
    (
        Place(".nvmrc"),
        Place(".node-version"),
        Place("package.json", "volta.node"),
        Place("package.json", "engines.node", r"^\s*(?:.*\|\|\s*)?[\^~=v]*(\d+)[^|]*$"),
        Place("package.json", "engines.node", r">=?\s*v?([\d.]+)", is_minimum=True),
    ),
    known_as=("node",),
    usual="24",
)
_NPM = Ecosystem(
    "Node",
    "npm",
    manifests=("package.json",),
    declarations=("*/package.json", "*/*/package.json", ".npmrc", ".yarnrc", ".yarnrc.yml"),
    locks=("package-lock.json", "npm-shrinkwrap.json"),
    tools=(_NODE,),
    programs="npm|npx",
    install=("npm install", "npm install --ignore-scripts"),
    probe="npm pack ms",
    caches=("npm",),
    test="npm test",
)
_NAMES_PNPM = Place("package.json", "packageManager", r"^pnpm@([\d.]+)")
_PNPM = replace(
    _NPM,
    name="pnpm",
    marks=(_NAMES_PNPM, Place("pnpm-lock.yaml"), Place("pnpm-workspace.yaml")),
    declarations=(*_NPM.declarations, "pnpm-workspace.yaml"),
    locks=("pnpm-lock.yaml",),
    tools=(_NODE, Tool("pnpm", "pnpm", (_NAMES_PNPM,))),
    programs="pnpm|pnpx|npm|npx",
    install=("pnpm install", "pnpm install --ignore-scripts"),
    caches=("local-share/pnpm",),
    test="pnpm test",
)
_NAMES_YARN = Place("package.json", "packageManager", r"^yarn@([\d.]+)")
_YARN = replace(
    _NPM,
    name="yarn",
    marks=(_NAMES_YARN, Place("yarn.lock")),
    locks=("yarn.lock",),
    tools=(
        _NODE,
        Tool("yarn", "yarn", (_NAMES_YARN, Place("yarn.lock", pattern=r"# yarn lockfile v(1)"))),
    ),
    programs="yarn|npm|npx",
    install=("yarn install", "yarn install --ignore-scripts || yarn --mode=skip-build"),
    probe="npm pack ms; echo {} >package.json; yarn add ms",
    caches=("cache/yarn", "yarn/berry"),
    test="yarn test",
)

_JDK = Tool(
    "openjdk",
    "javac",
    (
        Place(".java-version", pattern=r"(?:^|\D)(?:1\.)?(\d+)"),
        Place(".sdkmanrc", pattern=r"(?m)^java=(\d+)"),
        Place("build.gradle", pattern=r"(?:JavaLanguageVersion\.of|jvmToolchain)\((\d+)"),
        Place("build.gradle.kts", pattern=r"(?:JavaLanguageVersion\.of|jvmToolchain)\((\d+)"),
        Place("pom.xml", "", r"(?:java\.version|release|source)>(\d\d)<", is_minimum=True),
    ),
    known_as=("java",),
    usual="17",  # Later ones refuse the source level of many libraries.
)
# Java reads no file of certificates, so it gets a copy of its own store, with the gateway's added.
_TRUST_GATEWAY = """cd "$CODEACT_PROJECT"
home=$(dirname "$(readlink -f "$(type -P keytool)")")/..
cat "$(find -L "$home" -name cacerts -print -quit)" >java-trust
keytool -importcert -noprompt -alias codeact -storepass changeit -keystore java-trust \\
  -file "$CODEACT_AUTHORITY"
"""
_MAVEN = Ecosystem(
    "Java",
    "mvn",
    manifests=("pom.xml", "build.gradle*", "settings.gradle*"),
    marks=(Place("pom.xml"),),
    declarations=("*/pom.xml", "*/*/pom.xml", ".mvn/extensions.xml"),
    tools=(
        _JDK,
        Tool(
            "maven",
            "mvn",
            (Place(".mvn/wrapper/maven-wrapper.properties", pattern=r"apache-maven-([\d.]+)-"),),
            usual="3",
        ),
    ),
    programs="mvnw?",
    set_up=_TRUST_GATEWAY,
    install=("mvn -B test -Dmaven.main.skip -Dmaven.test.skip || mvn -B test -DskipTests",),
    probe="mvn -B org.apache.maven.plugins:maven-clean-plugin:3.2.0:help",
    installed=("maven",),
    test="mvn test",
)
_GRADLE = replace(
    _MAVEN,
    name="gradle",
    marks=(),
    declarations=("*/build.gradle*", "*/*/build.gradle*", "gradle/*.toml", "gradle.properties"),
    locks=("gradle/wrapper/gradle-wrapper.properties",),
    tools=(
        _JDK,
        Tool(
            "gradle",
            "gradle",
            (Place("gradle/wrapper/gradle-wrapper.properties", pattern=r"gradle-([\d.]+)-"),),
        ),
    ),
    programs="gradlew?",
    install=(
        """python3 -I "$CODEACT_CHORES" offer_gradle >/dev/null
        echo 'allprojects { tasks.register("codeactFetch") { doLast {
          project.configurations.findAll { it.canBeResolved && it.name.endsWith("lasspath") }
            .each { it.resolve() } } } }' >"$TMPDIR/fetch.gradle"
        gradle --no-configuration-cache -I "$TMPDIR/fetch.gradle" codeactFetch""",
    ),
    probe="""echo 'repositories { mavenCentral(); gradlePluginPortal(); google() }
        configurations { probe }; dependencies { probe "junit:absent:0" }' >build.gradle
        gradle dependencies""",
    installed=("gradle/caches/modules-2/files-2.1",),
    caches=("gradle",),
    test="gradle test",
)

_RUBY = Ecosystem(
    "Ruby",
    "bundle",
    manifests=("Gemfile", "gems.rb"),
    declarations=("*.gemspec",),
    locks=("Gemfile.lock", "gems.locked"),
    tools=(
        Tool(
            "ruby",
            "ruby",
            (Place(".ruby-version"), Place("Gemfile", pattern=r"(?m)^ruby\W+(\d[\d.]*)")),
            usual="3.4",  # Ruby 4 has dropped libraries that many gems do not declare.
        ),
    ),
    programs="bundler?|gem",
    install=("bundle install",),
    probe="bundle init && bundle add rake; gem fetch rake",
    installed=("gems",),
    test="bundle exec rake",
)

_NINJA = Tool("ninja", "ninja")
_CMAKE = Ecosystem(
    "C and C++",
    "cmake",
    manifests=("CMakeLists.txt", "meson.build", "configure.ac"),
    marks=(Place("CMakeLists.txt"),),
    tools=(
        Tool(
            "cmake",
            "cmake",
            (Place("CMakeLists.txt", "", r"(?i)required\s*\(\s*VERSION\s+(\d+\.\d+)", True),),
        ),
        _NINJA,
    ),
    test="cmake -B build && cmake --build build && ctest --test-dir build",
)
_MESON = replace(
    _CMAKE,
    name="meson",
    marks=(Place("meson.build"),),
    tools=(Tool("meson", "meson"), _NINJA),
    test="meson setup build && meson test -C build",
)
_AUTOTOOLS = replace(
    _CMAKE,
    name="autotools",
    marks=(),
    tools=(Tool("autoconf", "autoconf"), Tool("automake", "automake"), Tool("libtool", "libtool")),
    test="autoreconf -i && ./configure && make check",
)

CONDA = Ecosystem(
    "conda",
    "conda",
    manifests=("environment.yml", "environment.yaml"),
    tools=(Tool("micromamba", "micromamba"),),
    programs="conda|(?:micro)?mamba",
    set_up="""for name in conda mamba; do
        ln -sf micromamba "$CODEACT_PROJECT/tools/$name"; done""",
    install=('micromamba create -p "$CODEACT_PROJECT/conda/env" -f environment.y*ml',),
    probe="micromamba search -c conda-forge tzdata; uv pip install --target . iniconfig",
    installed=("conda/env",),
    caches=("conda",),
    advice="Its environment is active.",
)

# Python has no command to install by, since python_install.py chooses uv's arguments.
PYTHON = Ecosystem(
    "Python",
    "uv",
    manifests=("pyproject.toml", "setup.py", "Pipfile", "*requirements*.txt", "requirements/*.txt"),
    declarations=(
        *("setup.cfg", "tox.ini", "tox.toml", "pytest.ini", "uv.toml", "test*/requirements.txt"),
        *("*/pyproject.toml", "*/*/pyproject.toml"),
    ),
    locks=("uv.lock", "pylock.toml"),
    tools=(
        Tool("python", "python", (Place(".python-version", pattern=r"(?m)^\D*(3\.[\d.]+)"),)),
        Tool("uv", "uv"),
    ),
    programs=r"uvx?|pip[\d.]*|pipx|install(?=\()|tox|nox|hatch",
    probe="uv pip install --target . iniconfig || python3 -m pip download iniconfig",
    installed=("python",),
    caches=("cache/uv", "cache/pip", "cache/pypoetry", "cache/pdm"),
    test="pytest",
    advice="Its virtual environment is active, edits are live, and extensions are rebuilt for you.",
)
_POETRY = replace(
    PYTHON,
    name="poetry",
    marks=(
        Place("poetry.lock"),
        *(Place("pyproject.toml", f"tool.poetry.{key}") for key in ("dependencies", "source")),
    ),
    locks=("poetry.lock",),
    tools=(*PYTHON.tools, Tool("poetry", "poetry")),
    programs=f"poetry|{PYTHON.programs}",
    install=("poetry install $EXTRAS || { poetry lock && poetry install $EXTRAS; }",),
    probe=f"{PYTHON.probe}; poetry init -n --name probe && poetry add iniconfig",
)
_PDM = replace(
    PYTHON,
    name="pdm",
    marks=(Place("pdm.lock"), Place("pyproject.toml", "tool.pdm.source")),
    locks=("pdm.lock",),
    tools=(*PYTHON.tools, Tool("pdm", "pdm")),
    programs=f"pdm|{PYTHON.programs}",
    install=("pdm install",),
    probe=f"{PYTHON.probe}; pdm init -n && pdm add iniconfig",
)
_HATCH = replace(
    PYTHON,
    name="hatch",
    marks=(Place("hatch.toml"), Place("pyproject.toml", "tool.hatch.envs")),
    tools=(*PYTHON.tools, Tool("hatch", "hatch")),
)
_PIPENV = replace(
    PYTHON,
    name="pipenv",
    marks=(Place("Pipfile"),),
    locks=("Pipfile.lock",),
    tools=(*PYTHON.tools, Tool("pipenv", "pipenv")),
    programs=f"pipenv|{PYTHON.programs}",
    install=("pipenv install --dev",),
    probe=f"{PYTHON.probe}; pipenv install iniconfig",
)

# This row is prepared only when an action is about to run its hooks.
PRE_COMMIT = Ecosystem(
    "pre-commit",
    "pre-commit",
    manifests=(".pre-commit-config.yaml",),
    tools=(Tool("pre-commit", "pre-commit"),),
    programs="pre-commit",
    install=("rm -f .git && git init -q && pre-commit install-hooks",),
    probe=PYTHON.probe,
)

# Python comes last, since the build of one of its packages may need any of the others.
ECOSYSTEMS = (
    *(_RUST, _GO, _PNPM, _YARN, _NPM, _MAVEN, _GRADLE, _RUBY, _CMAKE, _MESON, _AUTOTOOLS),
    *(CONDA, _POETRY, _PDM, _PIPENV, _HATCH, PYTHON),
)
