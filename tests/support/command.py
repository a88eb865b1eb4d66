"""Runs the command in this process."""

import json


def report_of(command, *arguments):
    """The exit code and the JSON, which the warnings follow."""
    code, output = command(*arguments, "--json")
    return code, json.JSONDecoder().raw_decode(output)[0]
