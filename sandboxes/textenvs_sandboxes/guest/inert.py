"""Tells test code that can leave no trace in its interpreter, so that the next test may use the same one.

This guards against accidents in a data set, such as a patched module or an `eval` of the solution's answer.
It is no wall against the test's author, and needn't be: tests are sandboxed, and decide the reward in any case.
"""

import opcode
from types import CodeType

MODULES = {"collections", "copy", "functools", "itertools", "math", "random", "re", "string", "typing"}
WAYS_OUT = {
    "breakpoint", "compile", "delattr", "eval", "exec", "exit", "getattr", "globals", "help", "locals", "open", "quit",
    "setattr", "sys", "vars",
}  # fmt: skip
IMPORT, CHANGES = opcode.opmap["IMPORT_NAME"], {opcode.opmap["STORE_ATTR"], opcode.opmap["DELETE_ATTR"]}


def is_inert(code: CodeType) -> bool:
    operations, arguments = code.co_code[::2], code.co_code[1::2]
    if len(code.co_names) > 256 or not CHANGES.isdisjoint(operations):  # a longer list is indexed by two bytes
        return False
    if any(name in WAYS_OUT or (name.startswith("_") and name not in ("_", "__doc__")) for name in code.co_names):
        return False
    imports = [index for operation, index in zip(operations, arguments, strict=True) if operation == IMPORT]
    if any(index >= len(code.co_names) or code.co_names[index] not in MODULES for index in imports):
        return False
    return all(is_inert(inner) for inner in code.co_consts if isinstance(inner, CodeType))
