"""The features. Each is a folder in features/, with its class in a file named feature.py."""

import importlib

from codeact_cli.session.feature import Feature

# Each of a feature's methods is called in this order, and features are closed in reverse.
FEATURES = (
    "dev_container:DevContainer",
    "projects:Projects",
    "commits:Commits",
    "remotes:Remotes",
    "branch:Branch",
    "ports:Ports",
    "permissions:Permissions",
    "services:Services",
    "jobs:Jobs",
    "diagnostics:Diagnostics",
    "tools:UsersTools",
    "sub_agents:SubAgents",
    "coaching:Coaching",
    "skills:Skills",
    "instructions:ProjectInstructions",
    "unused_files:UnusedFiles",
    "plan:Plan",
    "review:Review",
    "schema:AnswerSchema",
    "check:Check",
    "verify:Verify",
    # A new feature goes here. The user's hooks judge only answers that the others have accepted,
    # and the user is asked only about actions that all the others allow.
    "user_hooks:UserHooks",
    "approval:Approval",
)


def feature_classes() -> list[type[Feature]]:
    classes = []
    for line in FEATURES:
        folder, name = line.split(":")
        module = importlib.import_module(f"codeact_cli.features.{folder}.feature")
        classes.append(getattr(module, name))
    return classes
