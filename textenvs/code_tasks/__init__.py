"""The tasks that run code in a sandbox, by name."""

TASKS = {
    "Calculator": "textenvs.code_tasks.calculator:Calculator",
    "Code": "textenvs.code_tasks.code:Code",
    "Repair": "textenvs.code_tasks.repair:Repair",
    "Shell": "textenvs.code_tasks.shell:Shell",
}
