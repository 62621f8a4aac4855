"""The tasks that need no sandbox, by name. Each module loads when its task is first made."""

TASKS = {
    "Reverse": "textenvs.tasks.digits:Reverse",
    "Sort": "textenvs.tasks.digits:Sort",
    "Arithmetic": "textenvs.tasks.arithmetic:Arithmetic",
    "Dataset": "textenvs.tasks.dataset:Dataset",
    "GuessNumber": "textenvs.tasks.guess_number:GuessNumber",
    "Search": "textenvs.tasks.search:Search",
}
TOKEN_TASKS = ("Reverse", "Sort")
