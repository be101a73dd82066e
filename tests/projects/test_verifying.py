"""Verifying reads each language's real runner, test by test."""

import pytest

from codeact_cli.features.projects.toolchains import WantedTool, users_rust
from tests import prefetch
from tests.verify.conftest import commit, lists, verify

pytestmark = pytest.mark.timeout(600)

GO_TEST = """package calc
import "testing"
func TestAdd(t *testing.T) {
\tif Add(1, 2) != 3 { t.Fatal("wrong") }
}
func TestNeg(t *testing.T) {
\tif Neg(2) != -2 { t.Fatal("wrong") }
}
"""
RUST = """/// ```
/// assert_eq!(calc::add(0, 0), 0);
/// ```
pub fn add(a: i32, b: i32) -> i32 { a - b }
pub fn neg(a: i32) -> i32 { return -a }

#[cfg(test)]
mod tests {
    #[test]
    fn adds() { assert_eq!(super::add(1, 2), 3) }
    #[test]
    fn negates() { assert_eq!(super::neg(2), -2) }
}
"""
NODE_TEST = """const { describe, it } = require("node:test");
const assert = require("assert"), calc = require("../lib");
describe("calc", () => {
  it("adds", () => assert.equal(calc.add(1, 2), 3));
  it("negates", () => assert.equal(calc.neg(2), -2));
});
"""
CMAKE = """cmake_minimum_required(VERSION 3.21)
project(calc C)
enable_testing()
add_executable(calc calc.c)
add_test(NAME adds COMMAND calc a)
add_test(NAME negates COMMAND calc n)
"""
C = """int add(int a, int b) { return a - b; }
int neg(int a) { return -a; }
int main(int n, char **words) { return *words[1] == 'a' ? add(1, 2) != 3 : neg(2) != -2; }
"""
# Each has its files with the code first, and its names for the two tests.
PROJECTS = {
    "go": (
        {
            "calc.go": "package calc\nfunc Add(a, b int) int { return a - b }\n"
            "func Neg(a int) int { return -a }\n",
            "go.mod": "module calc\ngo 1.20\n",
            "calc_test.go": GO_TEST,
        },
        ("TestAdd", "TestNeg"),
    ),
    "cargo": (
        {"src/lib.rs": RUST, "Cargo.toml": '[package]\nname = "calc"\nedition = "2021"\n'},
        ("adds", "negates"),
    ),
    "npm": (
        {
            "lib.js": "exports.add = (a, b) => a - b; exports.neg = (a) => { return -a };",
            "package.json": '{"scripts": {"test": "node --test --test-reporter dot"}}',
            "test/calc.js": NODE_TEST,
        },
        ("calc > adds", "calc > negates"),
    ),
    "cmake": ({"calc.c": C, "CMakeLists.txt": CMAKE}, ("adds", "negates")),
}


def begin(project, tool):
    if not (tool == "cargo" and users_rust(WantedTool("rust"))):
        prefetch.tools_of(tool)
    commit(project.root, files := PROJECTS[tool][0])
    return next(iter(files.items()))


@pytest.mark.parametrize("tool", PROJECTS)
def test_a_fix_a_break_and_code_that_does_not_build(project, tool):
    (path, code), (adds, negates) = begin(project, tool), PROJECTS[tool][1]
    project.write({path: "\n" + code.replace("a - b", "a + b").replace("return -a", "return a")})
    verdict = verify(project.codeact, status=3)
    assert (lists(verdict), verdict["complete"]) == ({"fixed": [adds], "broken": [negates]}, True)
    project.write({path: f"{code}("})
    seen = lists(verify(project.codeact, status=3))
    assert negates in seen["broken"] and seen.keys() == {"broken", "already_failing"}


def test_tests_within_a_file_of_rust_are_tried_on_its_old_code(project):
    path, code = begin(project, "cargo")
    more = "#[test] fn big() { assert_eq!(super::add(9, 9), 18) }\n#[test] fn idle() {}\n}"
    project.write({path: code.replace("a - b", "a + b").removesuffix("}\n") + more})
    assert lists(verify(project.codeact)) == {"fixed": ["big", "adds"], "unproven": ["idle"]}


def test_a_link_in_node_modules_leads_to_each_trees_own_code(project, registry):
    prefetch.tools_of("npm")
    files = {
        "package.json": '{"workspaces": ["lib"], "scripts": {"test": "node --test"}}',
        "lib/package.json": '{"name": "@own/lib", "version": "1.0.0"}',
        "lib/index.js": "exports.add = (a, b) => a + b; exports.neg = (a) => -a;",
        "test/calc.js": NODE_TEST.replace("../lib", "@own/lib"),
    }
    commit(project.root, files)
    project.write({"lib/index.js": files["lib/index.js"].replace("-a", "a")})
    assert lists(verify(project.codeact, status=3)) == {"broken": ["calc > negates"]}
