"""The public surface as lines that a test can compare and a reviewer can read."""

import surface

from ranvier.pipeline.codec.type_names import public_module

HEADER = """\
# What is public. `make reference` writes this file from the code.
# A line may go or change only where users gain by it, with an upgrade step in the changelog.
# "in PACKAGE" is the name under which recordings store a class.
"""


def listing():
    return HEADER + "".join(f"{line}\n" for line in (*_python(), *_commands(), *_files()))


def _python():
    for module in surface.MODULES:
        yield ""
        for item in surface.items_of(module):
            name = f"{module}.{item.name}"
            is_recorded = surface.is_node(item.value) or surface.is_record(item.value)
            yield name + _call(item) + (f" in {public_module(item.value)}" if is_recorded else "")
            for member in item.members:
                if member.kind in ("input", "output"):
                    kind = surface.show_type(member.annotation)
                    yield f"{name}.{member.name}: {member.kind} of {kind}"
                elif not member.kind or item.signature is None:
                    yield f"{name}.{member.name}{_call(member)}"


def _call(item):
    if item.signature is None:
        return ""
    return f"({', '.join(surface.show_parameters(item.signature, with_types=False))})"


def _commands():
    for name, command in surface.commands().items():
        yield ""
        for parameter in command.params:
            default = surface.show_default(parameter)
            yield f"ranvier {name} {surface.show_flag(parameter)}" + (default and f" = {default}")


def _files():
    yield ""
    for place, keys in surface.graph_file_keys().items():
        yield from (f"graph file, {place} key: {key}" for key in keys)
    yield ""
    for name, version in surface.formats().items():
        yield from (f"format of {name}: version {n}" for n in range(1, version + 1))
