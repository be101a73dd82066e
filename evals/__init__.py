"""Measures whether codeact helps a model, on tasks from elsewhere.

`make eval` gives the same model, tasks and limits to codeact with and without coaching, to
smolagents and to mini-swe-agent. Each has its own prompts, and runs the model's code in a
container. mini-swe-agent has no notion of an answer, so it is told to write one to answer.txt.
What an agent says after its last step is no answer, and codeact's tokens include that summary.

The corrected programs never reach the model. Only the program that it edited is taken for grading,
and its tests run in a fresh container. A word problem passes if the answer holds the right number
and no other that the question lacks.

composed.jsonl has model-written tasks that each need several of the calls in tools.py, to compare
code with `--actions tools --no-python --no-bash`. They were in view while the prompts were
written, so they can show that something has broken, but not how good codeact is.

docs/measurements.md has the commands and the results.
"""
