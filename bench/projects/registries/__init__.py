"""Stand-ins for the registries of Go, Maven, npm and Ruby, for a machine that cannot reach them.

Each serves real libraries to the real tool, on loopback, over TLS and behind a made-up login. The
libraries are Debian 13's, with Debian's patches, and Debian has one version of each. So a stand-in
shows that a project's tool gets its packages, and not that the project works with the very
versions that it names. This is all that is adapted:

- Go. Debian's copy of a module is served as any version, with a go.mod that requires nothing. The
  project's go.sum keeps its lines for these modules, with the hashes of what is served.
- Maven. Debian's copy of an artifact is served as any version, with Debian's POM. A plugin's
  descriptor is given the version that was asked for, because Maven compares the two.
- npm. Debian's copy of a package is served as its own version, and as the lowest of each range in
  the project's package.json. It takes any version of its dependencies, and has no scripts.
- Ruby. Debian's copy of a gem is served as its own version only. Native gems are not served.
- A package of npm or a gem loses any dependency that is not served.
- A project loses the development tools whose names begin as one in its `without` does, from its
  pom.xml, package.json, Gemfile or gemspec. Its code, tests and test command stay as published.
"""

from bench.projects.registries.gems import Gems
from bench.projects.registries.go import GoProxy
from bench.projects.registries.maven import Maven
from bench.projects.registries.npm import Npm

BY_LANGUAGE = {"go": GoProxy, "java": Maven, "node": Npm, "ruby": Gems}
